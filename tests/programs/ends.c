/*
 * ends GIB [BUFFERS]: has that much memory in equal buffers, and uses the first and the last
 * 256 KiB of one. Its kernel takes each of the others too, and leaves them as they are.
 * It prints "ready", and obeys each character of stdin with a kernel and then the line "written":
 *
 *   +  adds a step to each word of the ends
 *   -  takes it away
 *   0  clears them
 *
 * After anything else it checks them.
 */
#include "check.h"

#define END_WORDS (MIB / 4 / WORD)

static const char source[] =
    "kernel void change(global uint *data, ulong far, uint keep, uint step,\n"
    "                   global uint *other) {\n"
    "    size_t i = get_global_id(0);\n"
    "    data[i] = data[i] * keep + step * (stir(i, 1) | 1);\n"
    "    data[far + i] = data[far + i] * keep + step * (stir(i, 2) | 1);\n"
    "}\n";

static cl_kernel kernel;
static cl_uint steps;
static cl_mem buffers[96];
static size_t count;

static void change(cl_uint keep, cl_uint step)
{
    for (size_t i = 0; i < count; i++) {
        SET_ARG(kernel, 2, (cl_uint){i ? 1 : keep});
        SET_ARG(kernel, 3, (cl_uint){i ? 0 : step});
        SET_ARG(kernel, 4, buffers[i]);
        launch(kernel, END_WORDS);
    }
    CL(clFinish(queue));
    steps = steps * keep + step;
}

static void check_end(cl_mem data, size_t first, uint32_t salt)
{
    static uint32_t got[END_WORDS];
    CL(clEnqueueReadBuffer(queue, data, CL_TRUE, first * WORD, sizeof(got), got, NO_EVENTS));
    for (uint32_t i = 0; i < END_WORDS; i++) {
        uint32_t want = steps * (stir(i, salt) | 1);
        if (got[i] != want)
            fail("word %zu is %#x, not %#x", first + i, got[i], want);
    }
}

int main(int argc, char **argv)
{
    count = argc == 3 ? (size_t)atoi(argv[2]) : 1;
    if (argc < 2 || argc > 3 || !count || count > COUNT(buffers))
        fail("usage: ends GIB [BUFFERS]");
    size_t size = (size_t)(atof(argv[1]) * 1024) / count * MIB;
    setup(source);
    for (size_t i = 0; i < count; i++)
        buffers[i] = MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, size, NULL);
    cl_mem data = buffers[0];
    cl_ulong far = size / WORD - END_WORDS;
    kernel = MAKE(clCreateKernel, program, "change");
    SET_ARG(kernel, 0, data);
    SET_ARG(kernel, 1, far);
    change(0, 1);

    puts("ready");
    for (int order; (order = getchar()) == '+' || order == '-' || order == '0'; puts("written"))
        change(order != '0', (order == '+') - (order == '-'));

    check_end(data, 0, 1);
    check_end(data, far, 2);
    CL(clReleaseKernel(kernel));
    for (size_t i = 0; i < count; i++)
        CL(clReleaseMemObject(buffers[i]));
    return teardown();
}
