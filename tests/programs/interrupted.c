/* A signal interrupts the call that the argument names, and its handler calls OpenCL. */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#define SPIN_SOURCE                                                                                \
    "kernel void spin(global uint *data) {\n"                                                      \
    "    for (uint i = 0; i < 20000000; i++) data[0] = stir(data[0], i);\n"                        \
    "}\n"

/* NOLINTBEGIN(bugprone-signal-handler, bugprone-bad-signal-to-kill-thread): as apps do. */

static struct buffer data;
static pthread_t main_thread;

static void quit(int number)
{
    (void)number;
    exit(0);
}

static void save_results(void)
{
    STEP(data, 2);
    CL(clFinish(queue));
    verify_and_release("at exit", data);
    teardown();
}

static void give_up_on_results(void)
{
    RETURNS(CL_OUT_OF_RESOURCES, clFinish(queue));
    RETURNS(CL_OUT_OF_RESOURCES, STATUS_OF(clCreateBuffer, context, 0, WORD, NULL));
    teardown();
}

static char state_of_main_thread(void)
{
    char state = 0;
    FILE *file = fopen("/proc/self/stat", "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state;
}

static void *interrupt_sleep(void *unused)
{
    while (state_of_main_thread() != 'S')
        usleep(100);
    pthread_kill(main_thread, SIGTERM);
    return unused;
}

static void quit_once_asleep(void (*at_exit)(void))
{
    pthread_t thread;
    main_thread = pthread_self();
    CHECK(atexit(at_exit) == 0 && pthread_create(&thread, NULL, interrupt_sleep, NULL) == 0);
}

static void in_finish(void)
{
    cl_kernel spin = MAKE(clCreateKernel, program, "spin");
    cl_mem scratch = make_buffer(0, 1, 0).mem;
    SET_ARG(spin, 0, scratch);
    launch(spin, 1);
    CL(clFinish(queue));
    for (quit_once_asleep(save_results);;) {
        launch(spin, 1);
        CL(clFinish(queue));
    }
}

static void in_wait_for_user_event(void)
{
    cl_event never = MAKE(clCreateUserEvent, context);
    quit_once_asleep(save_results);
    clWaitForEvents(1, &never);
}

static void in_large_write(void)
{
    struct buffer large = make_buffer(0, 8 * MIB, 1);
    for (quit_once_asleep(save_results);;)
        CL(clEnqueueWriteBuffer(queue, large.mem, CL_TRUE, 0, large.words * WORD, large.model,
                                NO_EVENTS));
}

/* The runner stops the worker, so that the write can never be finished. */
static void in_stalled_write(void)
{
    struct buffer large = make_buffer(0, 8 * MIB, 1);
    stop("before the write");
    quit_once_asleep(give_up_on_results);
    clEnqueueWriteBuffer(queue, large.mem, CL_TRUE, 0, large.words * WORD, large.model, NO_EVENTS);
}

/* A fault cannot be deferred, so its handler is sure to find the call halfway. */
static void in_fault(void)
{
    void *forbidden = mmap(NULL, WORD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(atexit(give_up_on_results) == 0);
    signal(SIGSEGV, quit);
    clSetKernelArg(advance, 1, WORD, forbidden);
}

static cl_command_queue other_queue;
static atomic_int served;

static void peek(int number)
{
    (void)number;
    uint32_t word = 0;
    cl_int status = clEnqueueReadBuffer(other_queue, data.mem, CL_TRUE, 0, WORD, &word, NO_EVENTS);
    CHECK(status ? status == CL_OUT_OF_RESOURCES : word == data.model[0]);
    served += !status;
    ualarm(1 + served % 300, 0);
}

static void *work(void *argument)
{
    struct buffer *own = argument;
    cl_kernel kernel = MAKE(clCreateKernel, program, "advance");
    for (uint32_t i = 0; served < 500; i++) {
        STEP(*own, i, .kernel = kernel);
        if (i % 4 == 0)
            CL(clFinish(queue));
    }
    return NULL;
}

/* This handler returns, so that one run tries hundreds of places. */
static void anywhere(void)
{
    struct buffer own[] = {make_buffer(0, PAGE, 2), make_buffer(0, PAGE, 3)};
    pthread_t thread;
    other_queue = make_queue(0);
    signal(SIGALRM, peek);
    CHECK(pthread_create(&thread, NULL, work, &own[1]) == 0);
    ualarm(1000, 0);
    work(&own[0]);
    signal(SIGALRM, SIG_IGN);
    pthread_join(thread, NULL);
    CHECK(matches_model(own[0]) && matches_model(own[1]));
    exit(teardown());
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } places[] = {
        {"finish", in_finish}, {"user-event", in_wait_for_user_event}, {"write", in_large_write},
        {"fault", in_fault},   {"stalled", in_stalled_write},          {"anywhere", anywhere},
    };
    setup(SPIN_SOURCE);
    data = make_buffer(0, PAGE, 1);
    STEP(data, 1);
    CL(clFinish(queue));
    signal(SIGTERM, quit);
    for (size_t i = 0; i < COUNT(places); i++) {
        if (argc == 2 && !strcmp(argv[1], places[i].name))
            places[i].run();
    }
    fail("the call was not interrupted");
}

/* NOLINTEND(bugprone-signal-handler, bugprone-bad-signal-to-kill-thread) */
