/*
 * traffic MODE COUNT: transfers and mappings, most of which Crane could shorten.
 *
 *   random   all kinds on two queues, checked against a model. With no count, until stdin ends
 *   reread   maps a buffer that nothing writes
 *   sparse   maps one in which the host changes a word, and a kernel a page
 *   writes   small blocking writes
 *   orders   barriers and maps that a write on another queue or thread must not upset
 */
#include "check.h"

#include <poll.h>
#include <pthread.h>

#define WORDS (2 * MIB / WORD + 3 * PAGE)

static cl_command_queue queues[2];
static unsigned seed = 1;

static size_t below(size_t limit)
{
    return (size_t)rand_r(&seed) % limit;
}

static uint32_t *map(struct buffer buffer, cl_map_flags flags, size_t first, size_t words)
{
    uint32_t *mapped = MAKE(clEnqueueMapBuffer, queue, buffer.mem, CL_TRUE, flags, first * WORD,
                            words * WORD, NO_EVENTS);
    CHECK(flags == CL_MAP_WRITE_INVALIDATE_REGION ||
          !memcmp(mapped, buffer.model + first, words * WORD));
    return mapped;
}

static void unmap(struct buffer buffer, void *mapped)
{
    CL(clEnqueueUnmapMemObject(queue, buffer.mem, mapped, NO_EVENTS));
}

static void change_words(struct buffer buffer, size_t first, size_t words, int count)
{
    uint32_t *mapped = map(buffer, CL_MAP_READ | CL_MAP_WRITE, first, words);
    while (count--) {
        size_t at = below(words);
        mapped[at] = buffer.model[first + at] = (uint32_t)below(4);
    }
    unmap(buffer, mapped);
}

static void write_range(struct buffer buffer, size_t first, size_t words, cl_event *event)
{
    scribble(buffer.model + first, words * WORD, seed);
    CL(clEnqueueWriteBuffer(queue, buffer.mem, CL_TRUE, first * WORD, words * WORD,
                            buffer.model + first, 0, NULL, event));
}

static void CL_CALLBACK count_call(cl_event event, cl_int status, void *calls)
{
    (void)event, (void)status;
    ++*(atomic_int *)calls;
}

/* Nothing but its return orders the write before the other queue's kernel. */
static void write_for_the_other_queue(struct buffer buffer, size_t first, size_t words)
{
    cl_command_queue other = queues[queue == queues[0]];
    cl_event gate = below(2) ? MAKE(clCreateUserEvent, context) : NULL, written;
    CL(clFinish(queue));
    if (gate)
        CL(clEnqueueBarrierWithWaitList(other, 1, &gate, NULL));
    write_range(buffer, first, words, &written);
    STEP(buffer, seed, .queue = other);
    if (gate) {
        CL(clSetUserEventStatus(gate, CL_COMPLETE));
        CL(clReleaseEvent(gate));
    }
    atomic_int calls = 0;
    if (below(2)) {
        CL(clSetEventCallback(written, CL_COMPLETE, count_call, &calls));
        wait_for_count(&calls, 1);
    }
    CHECK(status_of(written) == CL_COMPLETE);
    CL(clReleaseEvent(written));
    CL(clFinish(other));
}

static void do_something(struct buffer buffer, struct buffer page, struct buffer other)
{
    size_t first = below(2) ? below(WORDS) : 0;
    size_t words = first ? 1 + below(WORDS - first) : WORDS;
    uint32_t *mapped;
    switch (below(12)) {
    case 0:
        STEP(page, seed);
        break;
    case 1:
        write_range(buffer, first, words, NULL);
        break;
    case 2:
        write_for_the_other_queue(buffer, first, words);
        break;
    case 3:
        CL(clFinish(queue));
        queue = queues[below(2)];
        break;
    case 4:
        mapped = map(buffer, CL_MAP_WRITE_INVALIDATE_REGION, first, words);
        buffer.model[first + below(words)]++;
        memcpy(mapped, buffer.model + first, words * WORD);
        unmap(buffer, mapped);
        break;
    case 5:
        if (below(2))
            copy_buffer(buffer, other);
        else
            change_words(page, 0, page.words, 1);
        break;
    case 6:
        CHECK(matches_model(buffer));
        break;
    case 7:
    case 8:
        unmap(buffer, map(buffer, CL_MAP_READ, first, words));
        break;
    default:
        change_words(buffer, first, words, (int)below(4));
    }
}

static const char slow_source[] =
    "kernel void slowly(global uint *data, uint salt) {\n"
    "    for (volatile uint i = 0; !get_global_id(0) && i < 1u << 26; i++)\n"
    "        continue;\n"
    "    data[get_global_id(0)] = stir(data[get_global_id(0)], salt);\n"
    "}\n";

static void *write_all(void *buffer)
{
    write_range(*(struct buffer *)buffer, 0, WORDS, NULL);
    return NULL;
}

static void keep_orders(struct buffer buffer, struct buffer page)
{
    cl_kernel slowly = MAKE(clCreateKernel, program, "slowly");
    cl_command_queue unordered = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    CL(clFinish(queue));
    write_range(buffer, 0, 1, NULL);
    STEP(page, 1, .queue = unordered, .kernel = slowly);
    CL(clEnqueueBarrierWithWaitList(unordered, NO_EVENTS));
    STEP(page, 2, .queue = unordered);
    CL(clFinish(unordered));
    CHECK(matches_model(page));
    CL(clReleaseCommandQueue(unordered));

    /* The map may come before the write or after it. The next one comes after. */
    pthread_t writer;
    STEP(page, 3, .kernel = slowly);
    CHECK(!pthread_create(&writer, NULL, write_all, &buffer));
    usleep(5000);
    unmap(buffer, MAKE(clEnqueueMapBuffer, queue, buffer.mem, CL_FALSE, CL_MAP_READ, 0,
                       WORDS * WORD, NO_EVENTS));
    CHECK(!pthread_join(writer, NULL));
    unmap(buffer, map(buffer, CL_MAP_READ, 0, WORDS));
    CL(clReleaseKernel(slowly));
}

static struct buffer make_host_buffer(void)
{
    void *host = noise(WORDS * WORD, 2);
    return (struct buffer){MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, WORDS * WORD, host),
                           noise(WORDS * WORD, 2), WORDS};
}

int main(int argc, char **argv)
{
    int count = argc > 2 ? (int)strtol(argv[2], NULL, 10) : -1;
    setup(slow_source);
    queues[0] = queue;
    queues[1] = make_queue(0);
    struct buffer buffers[] = {make_buffer(0, WORDS, 1), make_host_buffer()};
    struct buffer pages[] = {make_sub_buffer(buffers[0], 0, 70 * PAGE, PAGE),
                             make_sub_buffer(buffers[1], 0, 15 * PAGE, 2 * PAGE)};
    puts("ready");
    fflush(stdout);
    for (int i = 0; count < 0 ? !poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) : i < count; i++) {
        size_t which = below(2);
        if (!strcmp(argv[1], "random")) {
            do_something(buffers[which], pages[which], buffers[!which]);
        } else if (!strcmp(argv[1], "reread")) {
            unmap(buffers[0], map(buffers[0], CL_MAP_READ, 0, WORDS));
        } else if (!strcmp(argv[1], "orders")) {
            keep_orders(buffers[0], pages[1]);
        } else if (!strcmp(argv[1], "writes")) {
            write_range(buffers[0], below(WORDS), 1, NULL);
        } else {
            change_words(buffers[which], 0, WORDS, 1);
            STEP(pages[which], seed);
        }
    }
    for (size_t i = 0; i < COUNT(buffers); i++) {
        CHECK(matches_model(buffers[i]));
        CL(clReleaseMemObject(pages[i].mem));
        CL(clReleaseMemObject(buffers[i].mem));
    }
    CL(clReleaseCommandQueue(queues[queue == queues[0]]));
    return teardown();
}
