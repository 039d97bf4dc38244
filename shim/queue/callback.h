/*
 * The app's callbacks. Each runs exactly once, with no lock held, and is free to call OpenCL.
 *
 * They run one at a time, oldest first. Only while one waits for the app may those of other queues
 * pass it, on another thread: it could be waiting for them.
 */
#pragma once

#include "shim/core/app.h"

struct callback {
    struct node node;
    void *function, *handle, *user_data;
    /* An event's callback also gets a status, and keeps its event alive. */
    bool of_event;
    cl_int status;

    const void *source; /* the queue or user event that made it due, or NULL for a destructor */
    uint64_t serial;
    pthread_t thread;
    bool idle;    /* in callback_idle */
    bool awaited; /* a blocking call has waited for it */
    bool overdue; /* and has given up */
};

struct callback *callback_new(void *function, void *handle, void *user_data);
/* Has one of the shim's own threads run it. */
void callback_schedule(struct callback *callback);
/* Takes an object's destructor callbacks. They run last first, and before clRelease* returns if
 * that is what ended the object. */
void schedule_destructors(struct list *destructors);
cl_int add_destructor(struct list *destructors, void *function, void *handle, void *user_data);
/* Runs and frees them. Called with no lock held. */
void run_callbacks(struct list *callbacks);

/* call_idle, for a wait that a callback may be needed to end. */
void callback_idle(int64_t deadline);
/*
 * PoCL and Intel run a command's callbacks before a wait for it returns, and OpenCV relies on that.
 * This waits for those that are due from `source`, or from anywhere if that is NULL.
 */
void await_callbacks(const void *source);
