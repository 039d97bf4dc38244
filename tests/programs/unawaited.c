/* Starts a kernel that would run for years, and stops outside any call. */
#include "check.h"

int main(void)
{
    setup("kernel void spin(global uint *out, ulong n) {\n"
          "    uint x = 1;\n"
          "    while (n--)\n"
          "        x = x * x + 3;\n"
          "    *out = x;\n"
          "}\n");
    cl_kernel spin = MAKE(clCreateKernel, program, "spin");
    cl_mem out = MAKE(clCreateBuffer, context, 0, WORD, NULL);
    cl_ulong steps = CL_ULONG_MAX;
    SET_ARG(spin, 0, out);
    SET_ARG(spin, 1, steps);
    launch(spin, 1);
    CL(clFlush(queue));
    stop("spinning");
    _exit(0);
}
