/* Transfers and polling, on a GPU that tests/gpus/ plays. The argument says which. */
#include "check.h"

#define WORDS (9 * MIB / WORD + 3)
#define SIZE (WORDS * WORD)

static const char *gate(void)
{
    const char *path = getenv("DISCRETE_GATE");
    CHECK(path);
    return path;
}

static void shut_gate(void)
{
    write_file(gate(), "", 0);
}

static void open_gate(void)
{
    CHECK(!unlink(gate()));
}

static cl_ulong time_of(cl_event event, cl_profiling_info when)
{
    return INFO(cl_ulong, clGetEventProfilingInfo, event, when);
}

/* Small pieces of a large buffer, and then all of it. */
static void stream(void)
{
    enum {
        LARGE = 48 * MIB,
        SMALL = MIB / 2
    };
    cl_mem large = MAKE(clCreateBuffer, context, 0, LARGE, NULL);
    char *source = noise(LARGE, 1), *target = allocate(LARGE);
    CL(clEnqueueWriteBuffer(queue, large, CL_TRUE, 0, LARGE, source, NO_EVENTS));
    CL(clEnqueueReadBuffer(queue, large, CL_TRUE, MIB, SMALL, target, NO_EVENTS));
    expect_bytes("small", target, source + MIB, SMALL);

    char *mapped = MAKE(clEnqueueMapBuffer, queue, large, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, MIB,
                        SMALL, NO_EVENTS);
    expect_bytes("mapped", mapped, source + MIB, SMALL);
    scribble(mapped, SMALL, 2);
    scribble(source + MIB, SMALL, 2);
    CL(clEnqueueUnmapMemObject(queue, large, mapped, NO_EVENTS));
    stop("written");

    CL(clEnqueueReadBuffer(queue, large, CL_TRUE, 0, LARGE, target, NO_EVENTS));
    CHECK(!memcmp(target, source, LARGE));
    CL(clReleaseMemObject(large));
}

/* Transfers wait behind a kernel that ends only once another queue has done some of its own. */
static void queued(void)
{
    cl_command_queue busy =
        make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE);
    struct buffer data = make_buffer(0, WORDS, 1);
    char *before = allocate(SIZE), *expected = allocate(SIZE), *source = noise(SIZE, 2);
    cl_event events[3];

    shut_gate();
    STEP(data, 3, .queue = busy, .event = &events[0]);
    memcpy(expected, data.model, SIZE);
    CL(clEnqueueReadBuffer(busy, data.mem, CL_FALSE, 0, SIZE, before, 1, &events[0], &events[1]));
    CL(clEnqueueWriteBuffer(busy, data.mem, CL_FALSE, 0, SIZE, source, 1, &events[1], &events[2]));
    memcpy(data.model, source, SIZE);
    CL(clFlush(busy));
    verify_and_release("meanwhile", make_buffer(0, WORDS, 4));
    CHECK(status_of(events[1]) > CL_COMPLETE);
    open_gate();

    CL(clWaitForEvents(1, &events[2]));
    expect_bytes("before", before, expected, SIZE);
    for (size_t i = 1; i < COUNT(events); i++) {
        cl_ulong start = time_of(events[i], CL_PROFILING_COMMAND_START);
        CHECK(time_of(events[i - 1], CL_PROFILING_COMMAND_END) <= start);
        CHECK(start < time_of(events[i], CL_PROFILING_COMMAND_END));
    }
    verify_and_release("after", data);
    release_events(COUNT(events), events);
    CL(clReleaseCommandQueue(busy));
}

/* A read waits behind a kernel, which the test brings to an end. */
static void blocked(void)
{
    struct buffer data = make_buffer(0, PAGE, 1);
    uint32_t *target = allocate(PAGE * WORD);
    STEP(data, 2);
    CHECK(matches_model(data));

    shut_gate();
    STEP(data, 3);
    CL(clEnqueueReadBuffer(queue, data.mem, CL_FALSE, 0, PAGE * WORD, target, NO_EVENTS));
    CL(clFlush(queue));
    stop("blocked");
    CL(clFinish(queue));
    expect_bytes("read", target, data.model, PAGE * WORD);
    verify_and_release("data", data);
}

/* A read that has returned goes on to fail, and a write from the same memory follows it. */
static void failed(void)
{
    cl_command_queue other = make_queue(0);
    struct buffer data = make_buffer(0, PAGE, 1);
    const char *fails = getenv("DISCRETE_FAILS");
    cl_event read;

    CHECK(fails);
    write_file(fails, "read", strlen("read"));
    CL(clEnqueueReadBuffer(other, data.mem, CL_FALSE, 0, PAGE * WORD, data.model, 0, NULL, &read));
    CHECK(!unlink(fails));
    CL(clEnqueueWriteBuffer(queue, data.mem, CL_FALSE, 0, PAGE * WORD, data.model, NO_EVENTS));
    CHECK(clWaitForEvents(1, &read) && status_of(read) == CL_OUT_OF_RESOURCES);
    CL(clReleaseEvent(read));
    verify_and_release("data", data);
    CL(clReleaseCommandQueue(other));
}

/* The first look at each event finds it unfinished. */
static void polled(void)
{
    cl_command_queue other = make_queue(0);
    cl_kernel greet = MAKE(clCreateKernel, program, "greet");
    struct buffer data = make_buffer(0, PAGE, 1);
    uint32_t *target = allocate(PAGE * WORD);
    cl_event events[2];

    shut_gate();
    STEP(data, 2);
    launch(greet, 1);
    CL(clEnqueueReadBuffer(queue, data.mem, CL_FALSE, 0, PAGE * WORD, target, 0, NULL, &events[0]));
    CL(clEnqueueMarkerWithWaitList(other, 1, &events[0], &events[1]));
    CL(clFlush(queue));
    CL(clFlush(other));
    CHECK(status_of(events[0]) > CL_COMPLETE && status_of(events[1]) > CL_COMPLETE);
    open_gate();
    while (status_of(events[1]) > CL_COMPLETE)
        usleep(100);
    CHECK(status_of(events[0]) == CL_COMPLETE);
    CHECK(!memcmp(target, data.model, PAGE * WORD));
    puts("complete");
    fflush(stdout);
    release_events(COUNT(events), events);

    shut_gate();
    STEP(data, 3, .event = &events[0]);
    CHECK(status_of(events[0]) > CL_COMPLETE);
    open_gate();
    CL(clWaitForEvents(1, events));
    CL(clReleaseEvent(events[0]));
    CHECK(matches_model(data));
    CL(clReleaseMemObject(data.mem));
    CL(clReleaseKernel(greet));
    CL(clReleaseCommandQueue(other));
}

int main(int argc, char **argv)
{
    const char *mode = argc == 2 ? argv[1] : "";
    setup("kernel void greet(void) { printf(\"printed\\n\"); }");
    if (!strcmp(mode, "stream"))
        stream();
    else if (!strcmp(mode, "queued"))
        queued();
    else if (!strcmp(mode, "blocked"))
        blocked();
    else if (!strcmp(mode, "failed"))
        failed();
    else if (!strcmp(mode, "polled"))
        polled();
    else
        fail("usage: %s stream|queued|blocked|failed|polled", argv[0]);
    return teardown();
}
