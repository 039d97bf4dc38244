/*
 * A kernel prints, and nobody waits for it. Then the next one crashes, or with the variant "idle"
 * the program waits for a line.
 */
#include "check.h"

static const char source[] = "kernel void say(void) { printf(\"got here\\n\"); }\n"
                             "kernel void crash(ulong at) { *(volatile global int *)at = 1; }\n";

int main(int argc, char **argv)
{
    setup(source);
    cl_kernel say = MAKE(clCreateKernel, program, "say");
    cl_kernel crash = MAKE(clCreateKernel, program, "crash");
    cl_ulong address = 8;
    SET_ARG(crash, 0, address);
    launch(say, 1);
    if (variant(argc, argv, "idle")) {
        CL(clFlush(queue));
        wait_for_line();
    } else {
        launch(crash, 1);
    }
    CL(clFinish(queue));
    return teardown();
}
