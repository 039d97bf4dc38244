/*
 * The way into and out of every OpenCL call: the lock, and the gate that a move closes.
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

#include "shim/core/app.h"

struct call {
    const char *name;
    struct caller *caller;
    int64_t began;         /* only when tracing */
    struct list callbacks; /* to run on this thread, on the way out */
    int error;             /* the app's errno */
    bool refused;
};

void call_enter(struct call *call);
void call_leave(struct call *call);

/* What a refused call returns. A release succeeds, and leaves its object to the process's end. */
cl_int call_refusal(const struct call *call);

/* A function that returns an object has a parameter of this name, which hides the constant. */
enum {
    errcode
};

/* The caller must not touch the app's state if the call is refused. */
#define ENTER_CALL()                                                                               \
    __attribute__((cleanup(call_leave))) struct call call = {__func__};                            \
    call_enter(&call)

#define API_CALL()                                                                                 \
    ENTER_CALL();                                                                                  \
    if (call.refused)                                                                              \
    return _Generic(errcode,                                                                       \
        cl_int *: fail((cl_int *)errcode, call_refusal(&call)),                                    \
        default: call_refusal(&call))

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

/* False once the pause's lease has run out, whether or not anybody has noticed yet. */
bool gate_is_closed(void);
void gate_open(void);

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
