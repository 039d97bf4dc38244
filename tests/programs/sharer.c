/*
 * sharer MIB: holds so much memory, and computes as it is told by the lines of stdin.
 * It answers all but b and r with its count of launches so far. At the end of stdin it checks every
 * byte.
 *
 *   b  launches without a break, until the next line
 *   r  likewise, reads more than a ring holds
 *   c  checks every byte
 *   g  doubles its memory, and answers "refused" if it cannot
 */
#include "check.h"

#include <poll.h>

#define WORDS (MIB / WORD)

static struct buffer buffers[256];
static size_t count;
static unsigned launches;

static void check_all(void)
{
    for (size_t i = 0; i < count; i++)
        CHECK(matches_model(buffers[i]));
}

static void compute_until_told(void)
{
    while (!poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)) {
        for (int i = 0; i < 8; i++, launches++)
            STEP(buffers[launches % count], launches);
        CL(clFinish(queue));
    }
}

static void read_until_told(void)
{
    static uint32_t words[WORDS];
    while (!poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)) {
        for (size_t i = 0; i < 16; i++) {
            STEP(buffers[i % count], 1);
            CL(clEnqueueReadBuffer(queue, buffers[i % count].mem, CL_FALSE, 0, MIB, words,
                                   NO_EVENTS));
        }
        CL(clFinish(queue));
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    setvbuf(stdin, NULL, _IONBF, 0);
    setup("");
    for (size_t mib = strtoul(argv[1], NULL, 10); count < mib; count++)
        buffers[count] = make_buffer(0, WORDS, (uint32_t)count);
    STEP(buffers[0], 1);
    CL(clFinish(queue));
    puts("ready");
    for (char line[8]; fflush(stdout), fgets(line, sizeof(line), stdin);) {
        if (*line == 'b' || *line == 'r') {
            (*line == 'b' ? compute_until_told : read_until_told)();
            continue;
        }
        if (*line == 'c')
            check_all();
        if (*line == 'g' && STATUS_OF(clCreateBuffer, context, 0, count * MIB, NULL))
            puts("refused");
        else
            printf("%u\n", launches);
    }
    check_all();
    return 0;
}
