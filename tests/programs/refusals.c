/*
 * refusals memory|range: calls that tests/discrete.c refuses, each after one like it has succeeded.
 * The error must come from the call itself, since an app that probes for a limit looks only there.
 */
#include "check.h"

static void launch_with(cl_mem buffer, cl_int want)
{
    const uint32_t salt = 1;
    SET_ARG(advance, 0, buffer);
    SET_ARG(advance, 1, salt);
    RETURNS(want, clEnqueueNDRangeKernel(queue, advance, 1, NULL, XYZ(1, 1, 1), NULL, NO_EVENTS));
}

static void write_to(cl_mem buffer, cl_int want)
{
    static const uint32_t word = 1;
    RETURNS(want, clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, WORD, &word, NO_EVENTS));
}

static void fill(cl_mem buffer, cl_int want)
{
    RETURNS(want, clEnqueueFillBuffer(queue, buffer, "", 1, 0, WORD, NO_EVENTS));
}

static void place(cl_mem buffer, cl_int want)
{
    RETURNS(want, clEnqueueMigrateMemObjects(queue, 1, &buffer,
                                             CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, NO_EVENTS));
}

static void use_too_much_memory(void)
{
    void (*const uses[])(cl_mem, cl_int) = {launch_with, write_to, fill, place};
    for (size_t i = 0; i < COUNT(uses); i++) {
        cl_mem fits = MAKE(clCreateBuffer, context, 0, 32 * MIB, NULL);
        cl_mem does_not = MAKE(clCreateBuffer, context, 0, 201 * MIB, NULL);
        uses[i](fits, CL_SUCCESS);
        uses[i](fits, CL_SUCCESS);
        /* An app frees something and tries again, so the second answer matters as much. */
        uses[i](does_not, CL_MEM_OBJECT_ALLOCATION_FAILURE);
        uses[i](does_not, CL_MEM_OBJECT_ALLOCATION_FAILURE);
        CL(clFinish(queue));
        CL(clReleaseMemObject(fits));
        CL(clReleaseMemObject(does_not));
    }
}

static void go_beyond_32_bits(void)
{
    cl_kernel idle = MAKE(clCreateKernel, program, "idle");
    const size_t one = 1, high = (size_t)1 << 31, too_high = (size_t)1 << 32;
    CL(clEnqueueNDRangeKernel(queue, idle, 1, &high, &one, NULL, NO_EVENTS));
    RETURNS(CL_INVALID_GLOBAL_OFFSET,
            clEnqueueNDRangeKernel(queue, idle, 1, &too_high, &one, NULL, NO_EVENTS));
    CL(clFinish(queue));
    CL(clReleaseKernel(idle));
}

int main(int argc, char **argv)
{
    if (argc != 2)
        fail("usage: refusals memory|range");
    setup("kernel void idle(void) {}");
    if (strcmp(argv[1], "memory") == 0)
        use_too_much_memory();
    else
        go_beyond_32_bits();
    return teardown();
}
