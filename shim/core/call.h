/*
 * A thread's OpenCL call: the lock, its signals, and the gate that a move closes.
 *
 * A call that has passed the gate is busy, and a pause waits for it. It may wait for the executor,
 * because whatever has been sent can finish without the app's help. Any other wait is call_idle.
 *
 * A signal handler may interrupt a call and make calls of its own, as exit() does through the app's
 * exit handlers. They are served if the interrupted call had dropped the lock, and refused if not,
 * since the state may then be half changed. To make that rare, a call defers signals before it does
 * anything slow under the lock. To do so always would add two system calls to the fastest calls.
 */
#pragma once

#include <signal.h>

#include "shim/core/app.h"

/* This thread's calls. There is more than one when a signal handler has interrupted the first. */
struct caller {
    unsigned depth;
    unsigned busy;       /* its share of app.busy */
    bool starting;       /* in session_start, which nobody else can finish */
    unsigned locked_out; /* the depth of calls that cannot have the lock, or zero */
    int64_t deferred_at; /* zero unless signals are deferred */
    sigset_t mask;       /* the app's, while they are */
    int *errno_at;
    /* In a move. See pace.h. */
    int64_t stall_began, left_at;
    bool has_result;
};

struct call {
    const char *name;
    struct caller *caller;
    int64_t began;         /* only when tracing, or in a move */
    struct list callbacks; /* to run on this thread, on the way out */
    int error;             /* the app's errno */
    bool refused;
};

struct caller *this_caller(void);
void admit_signals(struct caller *self);

/* Blocks signals until call_unlock. Outside a call it does nothing. */
void call_defer_signals(void);
/* Lets deferred signals in, with the lock held, if they have been kept out for too long. */
void call_admit_overdue_signals(void);
/* Drops the lock, and then lets deferred signals in. Returns whether they were deferred. */
bool call_unlock(void);
/* Takes the lock again, given what call_unlock returned. */
void call_relock(bool deferred);

/* Whether this thread's call is a signal handler's, which has interrupted another. */
bool call_is_nested(void);

/* Waits for a change or the deadline, and then for the gate. A move may happen meanwhile. */
void call_idle(int64_t deadline);

/* Drops the lock, and may return early. False once the deadline has passed. */
bool await_change(int64_t deadline);

/* False once the pause's lease has run out, whether or not anybody has noticed yet. */
bool gate_is_closed(void);
void gate_open(void);

static inline bool caller_unlock(struct caller *self)
{
    pthread_mutex_unlock(&app.lock);
    if (!self->deferred_at)
        return false;
    admit_signals(self);
    return true;
}

/* A pause waits for an interrupted call, so its handler's calls must not wait for the pause. */
static inline void pass_gate(struct caller *self)
{
    while ((gate_is_closed() || app.recovering || (!app.connection && app.device_count)) &&
           !self->busy)
        await_change(app.closed_until ? app.closed_until : NEVER);
    app.busy++;
    self->busy++;
}

static inline void step_out(struct caller *self)
{
    self->busy--;
    if (!--app.busy && app.closed_until)
        announce_change();
}

static inline void *fail(cl_int *errcode, cl_int status)
{
    if (errcode)
        *errcode = status;
    return NULL;
}

static inline void *succeed(cl_int *errcode, void *result)
{
    if (errcode)
        *errcode = CL_SUCCESS;
    return result;
}
