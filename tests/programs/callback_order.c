/*
 * A blocking call returns only after the callbacks of all that it waited for. On PoCL and Intel it
 * does so unless the command has just ended, so this is not run natively.
 * With the variant "stuck", the callbacks need what only a driver that calls back late would give.
 */
#include <pthread.h>

#include "check.h"

static struct buffer data;
static cl_command_queue other;
static atomic_int ran;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void CL_CALLBACK count_slowly(cl_event event, cl_int status, void *unused)
{
    (void)event, (void)status, (void)unused;
    usleep(2000);
    ran++;
}

static cl_event step_with(cl_command_queue on, void(CL_CALLBACK *notify)(cl_event, cl_int, void *),
                          void *argument)
{
    /* Without the gate the step could end first, and the callback run as it is set. */
    cl_event gate = MAKE(clCreateUserEvent, context), event;
    STEP(data, 1, .queue = on, .after = gate, .event = &event);
    CL(clSetEventCallback(event, CL_COMPLETE, notify, argument));
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    CL(clReleaseEvent(gate));
    return event;
}

enum way {
    FINISH,
    WAIT,
    READ,
    MAP,
    OTHER_QUEUE,
    WAYS
};

static void block(enum way way, cl_event event)
{
    if (way == FINISH) {
        CL(clFinish(queue));
    } else if (way == WAIT) {
        CL(clWaitForEvents(1, &event));
    } else if (way == READ) {
        CHECK(matches_model(data));
    } else if (way == MAP) {
        void *mapped =
            MAKE(clEnqueueMapBuffer, queue, data.mem, CL_TRUE, CL_MAP_READ, 0, WORD, NO_EVENTS);
        CL(clEnqueueUnmapMemObject(queue, data.mem, mapped, NO_EVENTS));
    } else {
        CL(clFlush(queue));
        STEP(data, 2, .queue = other, .after = event);
        CL(clFinish(other));
    }
}

static void expect_order(void)
{
    for (int i = 0; i < 4 * WAYS; i++) {
        cl_event event = step_with(queue, count_slowly, NULL);
        block(i % WAYS, event);
        CHECK(ran == i + 1);
        CL(clReleaseEvent(event));
        if (i == WAYS)
            stop("between waits");
    }
    cl_event user = MAKE(clCreateUserEvent, context);
    CL(clSetEventCallback(user, CL_COMPLETE, count_slowly, NULL));
    CL(clSetUserEventStatus(user, CL_COMPLETE));
    CHECK(ran == 4 * WAYS + 1);
    CL(clReleaseEvent(user));
}

static void CL_CALLBACK take_lock(cl_event event, cl_int status, void *unused)
{
    (void)event, (void)status, (void)unused;
    pthread_mutex_lock(&lock);
    ran++;
    pthread_mutex_unlock(&lock);
}

static void CL_CALLBACK set_event(cl_event event, cl_int status, void *user)
{
    (void)event, (void)status;
    CL(clSetUserEventStatus(user, CL_COMPLETE));
}

/* It waits for its own queue, and for an event that only another queue's callback sets. */
static void CL_CALLBACK wait_for_work(cl_event event, cl_int status, void *unused)
{
    (void)event, (void)status, (void)unused;
    cl_event events[2] = {MAKE(clCreateUserEvent, context)};
    STEP(data, 2);
    CL(clFinish(queue));
    events[1] = step_with(other, set_event, events[0]);
    CL(clWaitForEvents(1, events));
    release_events(COUNT(events), events);
    ran++;
}

static void expect_no_deadlock(void)
{
    cl_event event = step_with(queue, wait_for_work, NULL);
    CL(clFinish(queue));
    CHECK(ran == 1);
    CL(clReleaseEvent(event));

    for (int i = 1; i <= 200; i++) {
        pthread_mutex_lock(&lock);
        CL(clReleaseEvent(step_with(queue, take_lock, NULL)));
        CL(clFinish(queue));
        pthread_mutex_unlock(&lock);
        wait_for_count(&ran, i + 1);
    }
}

int main(int argc, char **argv)
{
    setup("");
    other = make_queue(0);
    data = make_buffer(0, PAGE, 1);
    if (variant(argc, argv, "stuck"))
        expect_no_deadlock();
    else
        expect_order();
    verify_and_release("data", data);
    CL(clReleaseCommandQueue(other));
    return teardown();
}
