// Unitary Fourier transforms in place, by kernels that clFFT generates for the device's limits.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_ENABLE_EXCEPTIONS
#include <CL/opencl.hpp>
#include <clFFT.h>

#include "job.h"

static void check(clfftStatus status)
{
    if (status != CLFFT_SUCCESS)
        throw std::runtime_error("clFFT failed with " + std::to_string(status));
}

int main(int, char **argv)
{
    const int steps = std::stoi(argv[1]);
    const size_t sides[] = {32, 32};
    std::vector<double> values(2 * sides[0] * sides[1]);
    for (size_t i = 0; i < values.size(); i++)
        values[i] = i * i % 101;
    cl::CommandQueue queue = cl::CommandQueue::getDefault();
    cl::Buffer data(values.begin(), values.end(), false);

    clfftSetupData setup;
    clfftPlanHandle plan;
    check(clfftInitSetupData(&setup));
    check(clfftSetup(&setup));
    check(clfftCreateDefaultPlan(&plan, cl::Context::getDefault()(), CLFFT_2D, sides));
    check(clfftSetPlanPrecision(plan, CLFFT_DOUBLE));
    check(clfftSetPlanScale(plan, CLFFT_FORWARD, 1.f / sides[0]));
    for (int step = 0; step < steps; step++) {
        stop_if_due(step, steps);
        check(clfftEnqueueTransform(plan, CLFFT_FORWARD, 1, &queue(), 0, nullptr, nullptr, &data(),
                                    nullptr, nullptr));
    }
    cl::copy(data, values.begin(), values.end());
    check(clfftDestroyPlan(&plan));
    check(clfftTeardown());
    print_result(values);
}
