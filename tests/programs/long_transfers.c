/*
 * long_transfers MODE: transfers that are long enough to be cut into segments on a network. A new
 * link cuts soonest, so each mode tries one thing. See `modes`.
 */
#include "check.h"

#include <poll.h>
#include <pthread.h>

#define LARGE (192 * MIB)
#define MEDIUM (24 * MIB)

enum {
    TRIES = 30
};

static cl_mem data;
static cl_command_queue other_queue;
static volatile uint32_t *host;
static size_t last;
static atomic_bool over, seen_halfway;

static void make_data(size_t size)
{
    host = allocate(size);
    last = size / WORD - 1;
    data = MAKE(clCreateBuffer, context, 0, size, NULL);
    CL(clEnqueueFillBuffer(queue, data, &(uint32_t){0}, WORD, 0, size, NO_EVENTS));
    CL(clFinish(queue));
}

static void write_all(uint32_t mark)
{
    host[0] = host[last] = mark;
    CL(clEnqueueWriteBuffer(queue, data, CL_TRUE, 0, LARGE, (void *)host, NO_EVENTS));
}

static void read_all(uint32_t mark)
{
    CL(clEnqueueFillBuffer(queue, data, &mark, WORD, 0, LARGE, NO_EVENTS));
    CL(clEnqueueReadBuffer(queue, data, CL_TRUE, 0, LARGE, (void *)host, NO_EVENTS));
}

/* In one command. */
static bool ends_differ(cl_command_queue on)
{
    uint32_t ends[2];
    CL(clEnqueueReadBufferRect(on, data, CL_TRUE, XYZ(0, 0, 0), XYZ(0, 0, 0), XYZ(WORD, 2, 1),
                               last * WORD, 0, 0, 0, ends, NO_EVENTS));
    return ends[0] != ends[1];
}

static void *watch_writes(void *on)
{
    while (!over) {
        if (ends_differ(on))
            seen_halfway = true;
    }
    return NULL;
}

static void *watch_reads(void *on)
{
    while (!over) {
        uint32_t first = host[0];
        ends_differ(on);
        if (first > host[last])
            seen_halfway = true;
    }
    return NULL;
}

/* Whether another thread has made a whole round trip in the middle of a transfer. */
static bool overlaps(void (*transfer)(uint32_t), void *(*watch)(void *), cl_command_queue on,
                     uint32_t tries)
{
    pthread_t thread;
    make_data(LARGE);
    CHECK(pthread_create(&thread, NULL, watch, on) == 0);
    for (uint32_t mark = 1; mark <= tries && !seen_halfway; mark++)
        transfer(mark);
    over = true;
    CHECK(pthread_join(thread, NULL) == 0);
    return seen_halfway;
}

static void beside_a_write(void)
{
    CHECK(overlaps(write_all, watch_writes, other_queue, TRIES));
}

static void beside_a_read(void)
{
    CHECK(overlaps(read_all, watch_reads, other_queue, TRIES));
}

static void on_the_same_queue(void)
{
    CHECK(!overlaps(write_all, watch_writes, queue, 2));
}

/* Large enough to wait in the shim for its turn. */
static void *read_both_ends(void *ends)
{
    CL(clEnqueueReadBufferRect(queue, data, CL_TRUE, XYZ(0, 0, 0), XYZ(0, 0, 0), XYZ(MIB, 2, 1),
                               LARGE - MIB, 0, 0, 0, ends, NO_EVENTS));
    return NULL;
}

/* The read's call begins first, and its turn comes when the write is under way. */
static void around_a_held_write(void)
{
    uint32_t *ends = allocate(2 * MIB);
    cl_event gate = MAKE(clCreateUserEvent, context);
    pthread_t thread;
    make_data(LARGE);
    host[0] = host[last] = 1;
    for (int i = 0; i < 4; i++)
        CL(clEnqueueFillBuffer(queue, data, &(uint32_t){0}, WORD, 0, LARGE, NO_EVENTS));
    CHECK(pthread_create(&thread, NULL, read_both_ends, ends) == 0);
    poll(NULL, 0, 20);
    CL(clEnqueueWriteBuffer(queue, data, CL_FALSE, 0, LARGE, (void *)host, 1, &gate, NULL));
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(ends[0] == ends[2 * MIB / WORD - 1]);
}

static void first_contents(void)
{
    verify_and_release("buffer", make_buffer(0, MEDIUM / WORD, 1));
}

static void image(void)
{
    verify_and_release_image("image", make_image_2d(2039, 3001, 1));
}

static void box(void)
{
    const size_t region[3] = {4001, 301, 17};
    const struct layout in_device = {{3, 2, 1}, 4096, (size_t)4096 * 310};
    const struct layout in_host = {{7, 1, 0}, 4020, (size_t)4020 * 305};
    char *source = noise(MEDIUM, 1), *want = allocate(MEDIUM), *got = allocate(MEDIUM);
    make_data(MEDIUM);
    CL(clEnqueueWriteBufferRect(queue, data, CL_FALSE, in_device.origin, in_host.origin, region,
                                in_device.row, in_device.slice, in_host.row, in_host.slice, source,
                                NO_EVENTS));
    CL(clEnqueueReadBuffer(queue, data, CL_TRUE, 0, MEDIUM, got, NO_EVENTS));
    copy_box(want, in_device, source, in_host, region);
    expect_bytes("box", got, want, MEDIUM);
}

/* Held, out of order, and timed from its first byte. */
static void behind_an_event(void)
{
    cl_command_queue loose =
        make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE);
    cl_event gate = MAKE(clCreateUserEvent, context), written;
    char *source = noise(MEDIUM, 1), *got = allocate(MEDIUM);
    make_data(MEDIUM);
    CL(clEnqueueWriteBuffer(loose, data, CL_FALSE, 0, MEDIUM, source, 1, &gate, &written));
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    CL(clEnqueueReadBuffer(loose, data, CL_TRUE, 0, MEDIUM, got, 1, &written, NULL));
    expect_bytes("held", got, source, MEDIUM);
    CHECK(INFO(cl_ulong, clGetEventProfilingInfo, written, CL_PROFILING_COMMAND_START) <
          INFO(cl_ulong, clGetEventProfilingInfo, written, CL_PROFILING_COMMAND_END));
}

static void behind_a_failure(void)
{
    cl_event gate = MAKE(clCreateUserEvent, context), written;
    make_data(MEDIUM);
    CL(clEnqueueWriteBuffer(queue, data, CL_FALSE, 0, MEDIUM, noise(MEDIUM, 1), 1, &gate,
                            &written));
    CL(clSetUserEventStatus(gate, -1));
    RETURNS(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, clWaitForEvents(1, &written));
    CL(clEnqueueReadBuffer(other_queue, data, CL_TRUE, 0, MEDIUM, (void *)host, NO_EVENTS));
    expect_bytes("untouched", (void *)host, allocate(MEDIUM), MEDIUM);
}

static void after_a_stop(void)
{
    make_data(MEDIUM);
    stop("idle");
    puts("writing");
    CL(clEnqueueWriteBuffer(queue, data, CL_TRUE, 0, 6 * MIB, (void *)host, NO_EVENTS));
}

/* Nearly all of its time is in transfers, so that is where a pause finds it. */
static void until_told(void)
{
    char *sources[] = {noise(LARGE, 1), noise(LARGE, 2)};
    make_data(LARGE);
    puts("ready");
    for (size_t i = 0; !poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0); i = !i) {
        CL(clEnqueueWriteBuffer(queue, data, CL_FALSE, 0, LARGE, sources[i], NO_EVENTS));
        CL(clEnqueueReadBuffer(queue, data, CL_TRUE, 0, LARGE, (void *)host, NO_EVENTS));
        CHECK(memcmp((void *)host, sources[i], LARGE) == 0);
    }
}

/* The same with first contents, a mapping and a held write, beside a thread on the same queue. */
static void each_kind_until_told(void)
{
    const size_t size = LARGE / 2;
    char *sources[] = {noise(size, 1), noise(size, 2)};
    pthread_t thread;
    make_data(size);
    CHECK(pthread_create(&thread, NULL, watch_writes, queue) == 0);
    puts("ready");
    for (size_t i = 0; !poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0); i = !i) {
        cl_mem first = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, size, sources[i]);
        void *mapped =
            MAKE(clEnqueueMapBuffer, queue, first, CL_TRUE, CL_MAP_READ, 0, size, NO_EVENTS);
        CHECK(memcmp(mapped, sources[i], size) == 0);
        CL(clEnqueueUnmapMemObject(queue, first, mapped, NO_EVENTS));

        cl_event gate = MAKE(clCreateUserEvent, context);
        CL(clEnqueueWriteBuffer(queue, first, CL_FALSE, 0, size, sources[!i], 1, &gate, NULL));
        CL(clSetUserEventStatus(gate, CL_COMPLETE));
        CL(clEnqueueReadBuffer(queue, first, CL_TRUE, 0, size, (void *)host, NO_EVENTS));
        CHECK(memcmp((void *)host, sources[!i], size) == 0);
        CL(clReleaseEvent(gate));
        CL(clReleaseMemObject(first));
    }
    over = true;
    CHECK(pthread_join(thread, NULL) == 0);
}

#define MODE(function) {#function, function}

static const struct {
    const char *name;
    void (*run)(void);
} modes[] = {
    MODE(beside_a_write),
    MODE(beside_a_read),
    MODE(on_the_same_queue),
    MODE(first_contents),
    MODE(image),
    MODE(box),
    MODE(behind_an_event),
    MODE(behind_a_failure),
    MODE(after_a_stop),
    MODE(until_told),
    MODE(around_a_held_write),
    MODE(each_kind_until_told),
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < COUNT(modes); i++) {
        if (strcmp(argv[1], modes[i].name) != 0)
            continue;
        open_device();
        other_queue = make_queue(0);
        modes[i].run();
        return 0;
    }
    fail("usage: long_transfers MODE");
}
