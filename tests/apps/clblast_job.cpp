// Matrix products on whole numbers, which floats hold exactly. CLBlast tunes its kernels to the
// device's name, and keeps the binary of each program.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_ENABLE_EXCEPTIONS
#include <CL/opencl.hpp>
#include <clblast.h>

#include "job.h"

static void check(clblast::StatusCode status)
{
    if (status != clblast::StatusCode::kSuccess)
        throw std::runtime_error("CLBlast failed with " + std::to_string(int(status)));
}

int main(int, char **argv)
{
    const int steps = std::stoi(argv[1]);
    const size_t n = 50;
    std::vector<float> order(n * n), values(n * n);
    for (size_t i = 0; i < n; i++)
        order[i * n + (i * 3 + 1) % n] = i % 3 ? 1 : -1;
    for (size_t i = 0; i < n * n; i++)
        values[i] = i * i % 101;
    cl::CommandQueue queue = cl::CommandQueue::getDefault();
    cl::Buffer shuffle(order.begin(), order.end(), true),
        offset(values.begin(), values.end(), true);
    cl::Buffer x(values.begin(), values.end(), false), y(values.begin(), values.end(), false);

    for (int step = 0; step < steps; step++) {
        check(clblast::Gemm(clblast::Layout::kRowMajor, clblast::Transpose::kNo,
                            clblast::Transpose::kYes, n, n, n, 1.f, shuffle(), 0, n, x(), 0, n, 0.f,
                            y(), 0, n, &queue()));
        stop_if_due(step, steps);
        check(clblast::Axpy(n * n, step % 7 + 1.f, offset(), 0, 1, y(), 0, 1, &queue()));
        std::swap(x, y);
    }
    cl::copy(x, values.begin(), values.end());
    print_result(values);
}
