/*
 * steady MIB [idle|hot]: prints "ready", and computes at a gentle pace: on a little of its memory,
 * on all of it if hot, or not at all if idle. For each
 * line on stdin it changes all of its memory, checks every byte and prints "sound". It checks once
 * more at the end of stdin, or in its handler for SIGINT. A "!" crashes a CPU driver, and a "~"
 * starts a kernel that runs for several seconds.
 */
#include "check.h"

#include <signal.h>
#include <sys/select.h>
#include <time.h>

static struct buffer large, small;
static uint32_t salt;

/* Launches and a write, of which none may be lost or run twice, and then a wait. */
static void compute(void)
{
    STEP(small, ++salt);
    size_t index = salt % small.words;
    uint32_t word = ++small.model[index];
    CL(clEnqueueWriteBuffer(queue, small.mem, CL_FALSE, index * WORD, WORD, &word, NO_EVENTS));
    STEP(small, ++salt);
    CL(clFinish(queue));
}

static void check_everything(void)
{
    compute();
    STEP(large, ++salt);
    CHECK(matches_model(small));
    CHECK(matches_model(large));
}

static void crash_the_driver(void)
{
    CL(clSetKernelArg(advance, 0, sizeof(cl_mem), NULL));
    launch(advance, small.words);
}

/* Timed on this very device, so that it is long on a fast one and bearable on a slow one. */
static void start_long_kernel(void)
{
    cl_program program = build_source("kernel void spin(global uint *out, ulong n)"
                                      "{ uint x = 1; while (n--) x = x * x + 3; *out = x; }",
                                      "");
    cl_kernel spin = MAKE(clCreateKernel, program, "spin");
    cl_mem out = MAKE(clCreateBuffer, context, 0, WORD, NULL);
    CL(clSetKernelArg(spin, 0, sizeof(out), &out));
    bool is_trial = true;
    for (cl_ulong n = 1, trials = 0;; trials++) {
        struct timespec start, end;
        CL(clSetKernelArg(spin, 1, sizeof(n), &n));
        clock_gettime(CLOCK_MONOTONIC, &start);
        launch(spin, 1);
        if (!is_trial)
            break;
        CL(clFinish(queue));
        clock_gettime(CLOCK_MONOTONIC, &end);
        double spent =
            (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
        is_trial = trials < 26 || spent < 0.2;
        n = is_trial ? 2 * n : (cl_ulong)((double)n * 10 / spent);
    }
    CL(clFlush(queue));
    puts("spinning");
    CL(clReleaseMemObject(out));
    CL(clReleaseKernel(spin));
    CL(clReleaseProgram(program));
}

/* It runs only inside pselect(), so it may call anything. */
static void on_interrupt(int number)
{
    check_everything();
    puts("interrupted");
    exit(128 + number);
}

static bool has_input(const struct timespec *timeout, const sigset_t *mask)
{
    fd_set input;
    FD_ZERO(&input);
    FD_SET(STDIN_FILENO, &input);
    return pselect(STDIN_FILENO + 1, &input, NULL, NULL, timeout, mask) > 0;
}

int main(int argc, char **argv)
{
    if (argc < 2 || atoi(argv[1]) <= 0)
        fail("usage: steady MIB [idle|hot]");
    const struct timespec pace = {.tv_nsec = 20 * 1000 * 1000};
    bool hot = argc > 2 && strcmp(argv[2], "hot") == 0;
    bool idle = !hot && variant(argc - 1, argv + 1, "idle");

    sigset_t interrupt, usual;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    sigprocmask(SIG_BLOCK, &interrupt, &usual);

    setup("");
    large = make_buffer(0, atoi(argv[1]) * MIB / WORD, 1);
    small = make_buffer(0, PAGE, 2);
    check_everything();
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    puts("ready");

    for (char character;;) {
        if (!has_input(idle ? NULL : &pace, &usual)) {
            if (hot)
                STEP(large, ++salt);
            compute();
            continue;
        }
        bool ended = read(STDIN_FILENO, &character, 1) != 1;
        if (!ended && character == '!')
            crash_the_driver();
        if (!ended && character == '~')
            start_long_kernel();
        check_everything();
        if (ended)
            break;
        puts("sound");
    }
    CL(clReleaseMemObject(large.mem));
    CL(clReleaseMemObject(small.mem));
    return teardown();
}
