/*
 * A job to checkpoint: two threads compute on queues of their own, and a mapping stays open all the
 * while. For each line on stdin it checks everything, and prints how many lines it has had. At the
 * end of stdin it checks once more, and exits with that number.
 */
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

struct lane {
    pthread_t thread;
    cl_command_queue queue;
    cl_kernel kernel;
    struct buffer buffer;
    _Atomic unsigned rounds;
};

static _Atomic bool over;

static void *compute(void *argument)
{
    struct lane *lane = argument;
    struct buffer *buffer = &lane->buffer;
    uint32_t *found = malloc(buffer->words * WORD);
    for (uint32_t salt = 1; !over; salt++) {
        CL(clSetKernelArg(lane->kernel, 0, sizeof(cl_mem), &buffer->mem));
        CL(clSetKernelArg(lane->kernel, 1, WORD, &salt));
        CL(clEnqueueNDRangeKernel(lane->queue, lane->kernel, 1, NULL, &buffer->words, NULL,
                                  NO_EVENTS));
        stir_all(buffer->model, buffer->words, salt);
        CL(clEnqueueReadBuffer(lane->queue, buffer->mem, CL_TRUE, 0, buffer->words * WORD, found,
                               NO_EVENTS));
        CHECK(!memcmp(found, buffer->model, buffer->words * WORD));
        lane->rounds++;
        usleep(5000);
    }
    free(found);
    return NULL;
}

int main(void)
{
    struct lane lanes[2] = {0};
    setup("");
    struct buffer mapped = make_buffer(0, MIB / WORD, 1);
    uint32_t *window = MAKE(clEnqueueMapBuffer, queue, mapped.mem, CL_TRUE,
                            CL_MAP_READ | CL_MAP_WRITE, 0, MIB, NO_EVENTS);
    for (struct lane *lane = lanes; lane < lanes + 2; lane++) {
        lane->queue = MAKE(clCreateCommandQueue, context, device, 0);
        lane->kernel = MAKE(clCreateKernel, program, "advance");
        lane->buffer = make_buffer(0, 4 * PAGE, 2);
        CHECK(!pthread_create(&lane->thread, NULL, compute, lane));
    }
    puts("ready");

    int lines = 0;
    for (char character; read(STDIN_FILENO, &character, 1) == 1;) {
        window[lines] = ++mapped.model[lines];
        for (struct lane *lane = lanes; lane < lanes + 2; lane++) {
            for (unsigned before = lane->rounds; lane->rounds < before + 2;)
                usleep(1000);
        }
        CHECK(!memcmp(window, mapped.model, MIB));
        printf("sound %d\n", ++lines);
    }
    over = true;
    for (struct lane *lane = lanes; lane < lanes + 2; lane++)
        CHECK(!pthread_join(lane->thread, NULL));
    CL(clEnqueueUnmapMemObject(queue, mapped.mem, window, NO_EVENTS));
    STEP(mapped, 7);
    CHECK(matches_model(mapped));
    puts("ok");
    return lines;
}
