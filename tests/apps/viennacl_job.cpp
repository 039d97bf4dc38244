// Sparse products, sums and inner products on whole numbers, which doubles hold exactly.
#define VIENNACL_WITH_OPENCL
#include <viennacl/compressed_matrix.hpp>
#include <viennacl/linalg/inner_prod.hpp>
#include <viennacl/linalg/prod.hpp>

#include "job.h"

int main(int, char **argv)
{
    const int steps = std::stoi(argv[1]);
    const unsigned size = 4096;
    std::vector<std::map<unsigned, double>> rows(size);
    std::vector<double> values(size), products;
    for (unsigned i = 0; i < size; i++) {
        rows[i][(i * 5 + 1) % size] = i % 3 ? 1 : -1;
        values[i] = i * i % 101;
    }
    viennacl::compressed_matrix<double> shuffle(size, size);
    viennacl::vector<double> x(size), y(size), offset(size);
    viennacl::copy(rows, shuffle);
    viennacl::copy(values, offset);
    x = offset;

    for (int step = 0; step < steps; step++) {
        y = viennacl::linalg::prod(shuffle, x);
        stop_if_due(step, steps);
        x = y + double(step % 7 + 1) * offset;
        products.push_back(viennacl::linalg::inner_prod(x, offset));
    }
    print_result(products);
}
