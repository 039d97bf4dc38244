/*
 * Does what makes a replay hard. After "ready", each character on stdin is an order, and "done"
 * follows each. At the end of stdin it checks every byte. With the argument "hot", it rewrites
 * all of a large buffer between orders.
 *
 *   f  computes and reads floats whose last bits depend on the driver
 *   u  reads memory that it never wrote
 *   r  makes a launch that only a device with work-groups of 512 accepts, and requires a refusal
 *   p  has many work-items print
 *   w  writes 32 MiB from the host
 *   s  changes one page of a large buffer, another each time
 *   z  fills one of those pages with zeros
 *   n  replaces a buffer and a program by new ones, which carry on from the old
 *   t  runs slow kernels, each on a large buffer that it then frees
 *   v  builds and frees a program with a program-scope variable
 *   b  launches a kernel that flips one bit in any worker but its first
 *   a  the same for every word of the large buffer, and reads one of them
 *   x  has work-items race on an atomic counter, and remembers who won
 *   c  checks every byte
 */
#include "check.h"

#include <poll.h>

static const char source[] =
    "kernel void waves(global float *out) {\n"
    "    float x = 0.37f * get_global_id(0);\n"
    "    out[get_global_id(0)] = native_sin(x) * exp(cos(x)) + pow(x, 0.3f) * tan(x);\n"
    "}\n"
    "kernel void dawdle(global uint *data) {\n"
    "    for (uint i = 0; i < 1u << 26; i++)\n"
    "        data[0] = stir(data[0], i);\n"
    "}\n"
    "kernel void flip_elsewhere(global uint *data, global ulong *home) {\n"
    "    data[get_global_id(0)] ^= *home != (ulong)home;\n"
    "}\n"
    "kernel void note_home(global ulong *home) { *home = (ulong)home; }\n"
    "kernel void race(global uint *places, global uint *counter) {\n"
    "    places[atomic_inc(counter)] = get_global_id(0);\n"
    "}\n"
    "kernel void chorus(uint salt) { printf(\"item %u of %u\\n\", (uint)get_global_id(0), salt); "
    "}\n";

enum {
    PAGES = 128,
    STRIDE = 64 * PAGE,
};

static struct buffer large, small, passing;
static cl_mem home;
static uint32_t salt;

static void compute_floats(void)
{
    cl_kernel waves = MAKE(clCreateKernel, program, "waves");
    cl_mem out = MAKE(clCreateBuffer, context, 0, PAGE * WORD, NULL);
    uint32_t words[PAGE], digest = 0;
    CL(clSetKernelArg(waves, 0, sizeof(out), &out));
    launch(waves, PAGE);
    CL(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof(words), words, NO_EVENTS));
    for (size_t i = 0; i < PAGE; i++)
        digest = stir(digest, words[i]);
    fprintf(stderr, "floats %08x\n", digest);
    CL(clReleaseMemObject(out));
    CL(clReleaseKernel(waves));
}

/* The allocator is likely to hand back what has just been freed. */
static void read_undefined(void)
{
    uint32_t words[PAGE];
    struct buffer used = make_buffer(0, PAGE, ++salt);
    CL(clFinish(queue));
    CL(clReleaseMemObject(used.mem));
    cl_mem fresh = MAKE(clCreateBuffer, context, 0, sizeof(words), NULL);
    CL(clEnqueueReadBuffer(queue, fresh, CL_TRUE, 0, sizeof(words), words, NO_EVENTS));
    CL(clReleaseMemObject(fresh));
}

static void be_refused(void)
{
    size_t size = 512;
    CL(clSetKernelArg(advance, 0, sizeof(cl_mem), &small.mem));
    SET_ARG(advance, 1, salt);
    CHECK(clEnqueueNDRangeKernel(queue, advance, 1, NULL, &size, &size, NO_EVENTS));
}

static void print(void)
{
    cl_kernel chorus = MAKE(clCreateKernel, program, "chorus");
    size_t items = 64, group = 2;
    salt++;
    SET_ARG(chorus, 0, salt);
    CL(clEnqueueNDRangeKernel(queue, chorus, 1, NULL, &items, &group, NO_EVENTS));
    CL(clReleaseKernel(chorus));
}

static void write_words(size_t first, size_t count)
{
    CL(clEnqueueWriteBuffer(queue, large.mem, CL_TRUE, first * WORD, count * WORD,
                            large.model + first, NO_EVENTS));
}

static void replace_objects(void)
{
    cl_program fresh = build_source(STIR_SOURCE ADVANCE_SOURCE, "");
    cl_kernel kernel = MAKE(clCreateKernel, fresh, "advance");
    struct buffer next = make_buffer(0, passing.words, 0);
    copy_buffer(next, passing);
    STEP(next, ++salt, .kernel = kernel);
    CL(clReleaseMemObject(passing.mem));
    CL(clReleaseKernel(kernel));
    CL(clReleaseProgram(fresh));
    passing = next;
}

static void use_temporaries(void)
{
    cl_kernel dawdle = MAKE(clCreateKernel, program, "dawdle");
    for (int i = 0; i < 16; i++) {
        cl_mem temporary = MAKE(clCreateBuffer, context, 0, 64 * MIB, NULL);
        CL(clSetKernelArg(dawdle, 0, sizeof(temporary), &temporary));
        launch(dawdle, 1);
        CL(clFinish(queue));
        CL(clReleaseMemObject(temporary));
    }
    CL(clReleaseKernel(dawdle));
}

static void run_kernel(const char *name, size_t items, cl_mem first, cl_mem second)
{
    cl_kernel kernel = MAKE(clCreateKernel, program, name);
    CL(clSetKernelArg(kernel, 0, sizeof(first), &first));
    if (second)
        CL(clSetKernelArg(kernel, 1, sizeof(second), &second));
    launch(kernel, items);
    CL(clReleaseKernel(kernel));
}

static void differ_everywhere(void)
{
    uint32_t word;
    run_kernel("flip_elsewhere", large.words, large.mem, home);
    CL(clEnqueueReadBuffer(queue, large.mem, CL_TRUE, 0, WORD, &word, NO_EVENTS));
    CHECK(word == large.model[0]);
}

static void race(void)
{
    cl_mem counter = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, WORD, &(uint32_t){0});
    run_kernel("race", large.words / 8, large.mem, counter);
    CL(clEnqueueReadBuffer(queue, large.mem, CL_TRUE, 0, large.words / 8 * WORD, large.model,
                           NO_EVENTS));
    CL(clReleaseMemObject(counter));
}

static void check_everything(void)
{
    CHECK(matches_model(small) && matches_model(large) && matches_model(passing));
}

static void obey(int order)
{
    static size_t page;
    if (order == 'f') {
        compute_floats();
    } else if (order == 'u') {
        read_undefined();
    } else if (order == 'r') {
        be_refused();
    } else if (order == 'p') {
        print();
    } else if (order == 'w') {
        scribble(large.model, large.words * WORD, ++salt);
        write_words(0, large.words);
    } else if (order == 's') {
        page = (page + 1) % PAGES;
        scribble(large.model + page * STRIDE, PAGE * WORD, ++salt);
        write_words(page * STRIDE, PAGE);
    } else if (order == 'z') {
        memset(large.model + page * STRIDE, 0, STRIDE * WORD);
        write_words(page * STRIDE, STRIDE);
    } else if (order == 't') {
        use_temporaries();
    } else if (order == 'v') {
        CL(clReleaseProgram(build_source("global int count; kernel void tick(void) { count++; }",
                                         "-cl-std=CL2.0")));
    } else if (order == 'n') {
        replace_objects();
    } else if (order == 'b') {
        run_kernel("flip_elsewhere", 1, large.mem, home);
    } else if (order == 'a') {
        differ_everywhere();
    } else if (order == 'x') {
        race();
    } else {
        check_everything();
    }
}

static int next_order(bool hot)
{
    while (hot && !poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 30)) {
        STEP(large, ++salt);
        STEP(passing, ++salt);
        CL(clFinish(queue));
    }
    return getchar();
}

int main(int argc, char **argv)
{
    bool hot = variant(argc, argv, "hot");
    setvbuf(stdin, NULL, _IONBF, 0);
    setup(source);
    large = make_buffer(0, (size_t)PAGES * STRIDE, 1);
    small = make_buffer(0, PAGE, 2);
    passing = make_buffer(0, 2 * (size_t)STRIDE, 3);
    if (hot) {
        home = MAKE(clCreateBuffer, context, 0, sizeof(cl_ulong), NULL);
        run_kernel("note_home", 1, home, NULL);
        STEP(large, ++salt);
        CL(clFinish(queue));
    }
    puts("ready");
    for (int order; (order = next_order(hot)) != EOF;) {
        obey(order);
        STEP(small, ++salt);
        CL(clFinish(queue));
        puts("done");
    }
    check_everything();
    CL(clReleaseMemObject(large.mem));
    CL(clReleaseMemObject(small.mem));
    CL(clReleaseMemObject(passing.mem));
    if (hot)
        CL(clReleaseMemObject(home));
    return teardown();
}
