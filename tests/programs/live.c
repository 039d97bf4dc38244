/*
 * live MODE: prints "ready", computes without a break until stdin gives a line or ends, and then
 * checks every byte. For each "+" before that, it prints "written" once it has written some more.
 *
 * Memory that is written all the time is sent in the pause whatever the tracking says, which would
 * hide its mistakes. So the work dwells on one block for a moment, and then leaves it for seconds.
 *
 * Every update is word * FACTOR + salt. Such maps compose, so the host follows a slice at the cost
 * of two numbers, and never slows the device down.
 */
#include "check.h"

#include <pthread.h>
#include <time.h>

#define FACTOR 1664525u

enum {
    BLOCKS = 16,
    SLICES = 8,
    WIDTH = 1024,
    SLICE_ROWS = 64,
    SLICE_WORDS = WIDTH * SLICE_ROWS,
    SLICE_SIZE = SLICE_WORDS * WORD,
    BLOCK_WORDS = SLICES * SLICE_WORDS,
    DWELL_MS = 150,
    THREADS = 4,
};

static const char source[] =
    "uint update(uint word, uint salt) { return word * 1664525u + salt; }\n"
    "kernel void plain(global uint *data, uint salt, uint repeats) {\n"
    "    uint word = data[get_global_id(0)];\n"
    "    while (repeats--)\n"
    "        word = update(word, salt);\n"
    "    data[get_global_id(0)] = word;\n"
    "}\n"
    "kernel void through_const(global const uint *data, uint salt, uint repeats) {\n"
    "    ((global uint *)data)[get_global_id(0)] = update(data[get_global_id(0)], salt);\n"
    "}\n"
    "kernel void flip(global uint *data, uint index, uint mask) { data[index] ^= mask; }\n"
    "#ifdef __IMAGE_SUPPORT__\n" PIXEL_SOURCE
    "kernel void repaint(write_only image2d_t to, uint salt, read_only image2d_t from) {\n"
    "    int2 at = (int2)(get_global_id(0), get_global_id(1));\n"
    "    write_imageui(to, at, unpack(update(pack(read_imageui(from, at)), salt)));\n"
    "}\n"
    "#endif\n";

static struct block {
    cl_mem mem;
    uint32_t *initial;
    struct {
        uint32_t factor, offset;
    } slices[SLICES];
} blocks[BLOCKS];

/* What one thread works with, and where its next update goes. */
struct worker {
    pthread_t thread;
    cl_command_queue queue;
    cl_kernel kernel;
    struct block *block;
    size_t slice;
    uint32_t salt;
};

static const struct mode {
    const char *name, *kernel;
    void (*iterate)(struct worker *);
} *mode;

static struct worker workers[THREADS];
static size_t worker_count = 1;
static bool on_images;
static cl_mem scratch;
static atomic_bool done;
static atomic_int iterations;

static uint32_t moment(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000 + now.tv_nsec / 1000000) / DWELL_MS;
}

static void account(struct worker *worker, cl_uint repeats)
{
    __auto_type slice = &worker->block->slices[worker->slice];
    while (repeats--) {
        slice->factor *= FACTOR;
        slice->offset = slice->offset * FACTOR + worker->salt;
    }
}

static void update(struct worker *worker, cl_mem mem, size_t first, cl_uint repeats)
{
    SET_ARG(worker->kernel, 0, mem);
    SET_ARG(worker->kernel, 1, worker->salt);
    SET_ARG(worker->kernel, 2, repeats);
    CL(clEnqueueNDRangeKernel(worker->queue, worker->kernel, 1, &first, &(size_t){SLICE_WORDS},
                              NULL, NO_EVENTS));
}

static void update_slice(struct worker *worker, cl_uint repeats)
{
    update(worker, worker->block->mem, worker->slice * SLICE_WORDS, repeats);
    account(worker, repeats);
}

static void plain(struct worker *worker)
{
    update_slice(worker, 1);
}

/* The launch that matters waits behind slow work on other memory, or behind a user event. */
static void queued(struct worker *worker)
{
    if (worker->salt % 2) {
        update(worker, scratch, 0, 1000);
        plain(worker);
        return;
    }
    cl_event gate = MAKE(clCreateUserEvent, context);
    CL(clEnqueueBarrierWithWaitList(worker->queue, 1, &gate, NULL));
    plain(worker);
    CL(clFlush(worker->queue));
    usleep(DWELL_MS * 1000 / 2);
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    CL(clReleaseEvent(gate));
}

static void sub_buffer(struct worker *worker)
{
    cl_buffer_region region = {worker->slice * SLICE_SIZE, SLICE_SIZE};
    cl_mem view =
        MAKE(clCreateSubBuffer, worker->block->mem, 0, CL_BUFFER_CREATE_TYPE_REGION, &region);
    update(worker, view, 0, 1);
    account(worker, 1);
    CL(clReleaseMemObject(view));
}

static void mapping(struct worker *worker)
{
    uint32_t *words =
        MAKE(clEnqueueMapBuffer, worker->queue, worker->block->mem, CL_TRUE,
             CL_MAP_READ | CL_MAP_WRITE, worker->slice * SLICE_SIZE, SLICE_SIZE, NO_EVENTS);
    for (size_t i = 0; i < SLICE_WORDS; i++)
        words[i] = words[i] * FACTOR + worker->salt;
    account(worker, 1);
    CL(clEnqueueUnmapMemObject(worker->queue, worker->block->mem, words, NO_EVENTS));
}

/* Some blocks are written only by kernels, and the others only by copies. */
static void image(struct worker *worker)
{
    const size_t *origin = XYZ(0, worker->slice * SLICE_ROWS, 0),
                 *region = XYZ(WIDTH, SLICE_ROWS, 1);
    bool by_kernel = (worker->block - blocks) % 2;
    cl_mem mem = worker->block->mem;
    cl_mem from = by_kernel ? scratch : mem, to = by_kernel ? mem : scratch;

    if (by_kernel)
        CL(clEnqueueCopyImage(worker->queue, mem, scratch, origin, origin, region, NO_EVENTS));
    SET_ARG(worker->kernel, 0, to);
    SET_ARG(worker->kernel, 1, worker->salt);
    SET_ARG(worker->kernel, 2, from);
    CL(clEnqueueNDRangeKernel(worker->queue, worker->kernel, 2, origin, region, NULL, NO_EVENTS));
    if (!by_kernel)
        CL(clEnqueueCopyImage(worker->queue, scratch, mem, origin, origin, region, NO_EVENTS));
    account(worker, 1);
}

static void deep_queue(struct worker *worker)
{
    for (int i = 0; i < 2000; i++) {
        worker->slice = i % SLICES;
        worker->salt++;
        plain(worker);
    }
}

static void long_kernel(struct worker *worker)
{
    update_slice(worker, 20000);
}

/* Only the first launch ends. */
static void endless(struct worker *worker)
{
    update(worker, scratch, 0, worker->salt == 1 ? 0 : UINT32_MAX);
}

/* The salt is compiled in, so no cache has seen the program and no other can stand in for it. */
static void new_program(struct worker *worker)
{
    char text[256];
    snprintf(text, sizeof(text),
             "kernel void baked(global uint *data, uint salt, uint repeats) {\n"
             "    data[get_global_id(0)] = data[get_global_id(0)] * %uu + %uu;\n"
             "}\n",
             FACTOR, worker->salt);
    cl_program built = build_source(text, "");
    CL(clReleaseKernel(worker->kernel));
    worker->kernel = MAKE(clCreateKernel, built, "baked");
    CL(clReleaseProgram(built));
    plain(worker);
}

static void churn(struct worker *worker)
{
    cl_mem old = worker->block->mem;
    worker->block->mem = MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, BLOCK_WORDS * WORD, NULL);
    CL(clEnqueueCopyBuffer(worker->queue, old, worker->block->mem, 0, 0, BLOCK_WORDS * WORD,
                           NO_EVENTS));
    CL(clReleaseMemObject(old));
    plain(worker);
}

/* Any launch might have written the large buffer, but only one in each moment changes a bit. */
static struct buffer large;

static void one_bit(struct worker *worker)
{
    static uint32_t last, flips;
    uint32_t now = moment();
    cl_uint index = stir(stir(flips, 1), 2) % large.words;
    cl_uint mask = now == last ? 0 : 0x80000000u >> flips++ % 32;
    last = now;
    SET_ARG(worker->kernel, 0, large.mem);
    SET_ARG(worker->kernel, 1, index);
    SET_ARG(worker->kernel, 2, mask);
    CL(clEnqueueTask(worker->queue, worker->kernel, NO_EVENTS));
    large.model[index] ^= mask;
}

static const struct mode modes[] = {
    {"const_pointer", "through_const", plain},
    {"queued", "plain", queued},
    {"sub_buffer", "plain", sub_buffer},
    {"mapping", "plain", mapping},
    {"image", "repaint", image},
    {"threads", "plain", plain},
    {"deep_queue", "plain", deep_queue},
    {"long_kernel", "plain", long_kernel},
    {"endless", "plain", endless},
    {"new_program", "plain", new_program},
    {"churn", "plain", churn},
    {"one_bit", "flip", one_bit},
};

static void iterate(struct worker *worker)
{
    /* No two workers ever have the same block. */
    worker->block = &blocks[(moment() * worker_count + (worker - workers)) % BLOCKS];
    worker->slice = stir(++worker->salt, 0) >> 16 & (SLICES - 1);
    mode->iterate(worker);
    CL(clFinish(worker->queue));
}

static void *work(void *worker)
{
    for (; !done; iterations++)
        iterate(worker);
    return NULL;
}

static cl_mem make_block(uint32_t seed, uint32_t **contents)
{
    if (on_images) {
        struct image made = make_image_2d(WIDTH, SLICES * SLICE_ROWS, seed);
        *contents = made.model;
        return made.mem;
    }
    struct buffer made = make_buffer(0, BLOCK_WORDS, seed);
    *contents = made.model;
    return made.mem;
}

static void make_blocks(void)
{
    for (struct block *block = blocks; block < blocks + BLOCKS; block++) {
        block->mem = make_block(block - blocks, &block->initial);
        for (size_t i = 0; i < SLICES; i++)
            block->slices[i].factor = 1;
    }
    scratch = make_block(BLOCKS, &(uint32_t *){NULL});
}

static void check_blocks(void)
{
    uint32_t *got = allocate(BLOCK_WORDS * WORD);
    for (struct block *block = blocks; block < blocks + BLOCKS; block++) {
        if (on_images)
            CL(clEnqueueReadImage(queue, block->mem, CL_TRUE, XYZ(0, 0, 0),
                                  XYZ(WIDTH, SLICES * SLICE_ROWS, 1), 0, 0, got, NO_EVENTS));
        else
            CL(clEnqueueReadBuffer(queue, block->mem, CL_TRUE, 0, BLOCK_WORDS * WORD, got,
                                   NO_EVENTS));
        for (size_t i = 0; i < BLOCK_WORDS; i++) {
            __auto_type slice = &block->slices[i / SLICE_WORDS];
            uint32_t want = block->initial[i] * slice->factor + slice->offset;
            if (got[i] != want)
                fail("word %zu of block %td is %#x, not %#x", i, block - blocks, got[i], want);
        }
        CL(clReleaseMemObject(block->mem));
    }
    CL(clReleaseMemObject(scratch));
}

static void run_until_told(void)
{
    for (struct worker *worker = workers; worker < workers + worker_count; worker++) {
        worker->queue = make_queue(0);
        worker->kernel = MAKE(clCreateKernel, program, mode->kernel);
        /* By "ready", the driver has done the compiling that it leaves to a first launch. */
        iterate(worker);
        CHECK(pthread_create(&worker->thread, NULL, work, worker) == 0);
    }
    puts("ready");
    while (getchar() == '+') {
        /* One that is under way may have written already, or have nothing new for this moment. */
        usleep(DWELL_MS * 1000);
        wait_for_count(&iterations, iterations + (int)worker_count + 1);
        puts("written");
    }
    done = true;
    for (struct worker *worker = workers; worker < workers + worker_count; worker++) {
        CHECK(pthread_join(worker->thread, NULL) == 0);
        CL(clReleaseKernel(worker->kernel));
        CL(clReleaseCommandQueue(worker->queue));
    }
}

int main(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT(modes); i++)
        if (argc == 2 && strcmp(argv[1], modes[i].name) == 0)
            mode = &modes[i];
    if (!mode) {
        for (size_t i = 0; i < COUNT(modes); i++)
            fprintf(stderr, "usage: live %s\n", modes[i].name);
        return 1;
    }
    if (strcmp(mode->name, "threads") == 0)
        worker_count = THREADS;
    on_images = mode->iterate == image;
    if (on_images)
        require_images();

    open_device();
    program = build_source(source, "");
    if (mode->iterate == one_bit) {
        large = make_buffer(0, BLOCKS * BLOCK_WORDS, 1);
        run_until_told();
        CHECK(matches_model(large));
        CL(clReleaseMemObject(large.mem));
    } else {
        make_blocks();
        run_until_told();
        check_blocks();
    }
    return teardown();
}
