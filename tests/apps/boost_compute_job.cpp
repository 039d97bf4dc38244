// Boost.Compute's algorithms, whose kernels it writes and builds as it meets them.
#include <boost/compute/algorithm.hpp>
#include <boost/compute/container/vector.hpp>
#include <boost/compute/lambda.hpp>

#include "job.h"

namespace compute = boost::compute;

int main(int, char **argv)
{
    using compute::lambda::_1;
    const int steps = std::stoi(argv[1]);
    compute::vector<cl_uint> x(1 << 14), y(x.size());
    compute::iota(x.begin(), x.end(), 1u);

    std::vector<cl_uint> sums(steps);
    for (int step = 0; step < steps; step++) {
        compute::transform(x.begin(), x.end(), y.begin(), _1 * 2654435761u + 1u);
        stop_if_due(step, steps);
        compute::sort(y.begin(), y.end());
        compute::inclusive_scan(y.begin(), y.end(), x.begin());
        compute::reduce(x.begin(), x.end(), &sums[step]);
    }
    print_result(sums);
}
