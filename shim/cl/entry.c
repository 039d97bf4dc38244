#include "shim/cl/entry.h"

#include <stdatomic.h>

#include "shim/core/call.h"
#include "shim/core/trace.h"
#include "shim/queue/callback.h"
#include "shim/queue/queue.h"
#include "shim/remote/connection.h"
#include "shim/remote/supervisor.h"

/* While a move is under way, about this much of the app's work is in flight at a time. */
#define SHALLOW_DEPTH (2 * MILLISECOND)
#define MAX_WINDOW 4096
#define MAX_THROTTLE_SLEEP (10 * MILLISECOND)

/* A forked child's destructors make such calls, and need no worker for them. */
static bool only_counts_references(const char *name)
{
    return !strncmp(name, "clRetain", strlen("clRetain")) ||
           !strncmp(name, "clRelease", strlen("clRelease"));
}

cl_int call_refusal(const struct call *call)
{
    static _Atomic bool said;
    if (only_counts_references(call->name))
        return CL_SUCCESS;
    if (!atomic_exchange(&said, true))
        complain("%s fails with CL_OUT_OF_RESOURCES: it was called from a signal handler that "
                 "interrupted another OpenCL call halfway.",
                 call->name);
    return CL_OUT_OF_RESOURCES;
}

/*
 * The mutex tells its owner so at once, except in the instant between being taken and being marked
 * as its own. Only a time limit shows that.
 */
static bool lock_in_handler(struct caller *self)
{
    for (int tries = 0; tries < 5 && !self->starting && !self->locked_out; tries++) {
        if (mutex_lock_soon(&app.lock)) {
            if (app.connection)
                connection_evict_listener(app.connection);
            return true;
        }
    }
    self->locked_out = self->depth;
    return false;
}

void call_enter(struct call *call)
{
    struct caller *self = call->caller = this_caller();
    call->error = *self->errno_at;
    bool nested = self->depth++;
    call->refused = nested ? !lock_in_handler(self) : pthread_mutex_lock(&app.lock) != 0;
    if (call->refused)
        return;
    if (!app.started && !only_counts_references(call->name)) {
        self->starting = true;
        on_first_call();
        self->starting = false;
    }
    if (tracing())
        call->began = now();
    while (app.moves_due && !nested)
        await_change(NEVER);
    pass_gate(self);
}

/* Lets the device catch up, so that a pause finds little to quiesce. */
static void keep_pace(struct pace *pace)
{
    int64_t began = now();
    pace->commands = 0;
    finish_all_queues(NEVER);

    int64_t time = now(), depth = MAX(time - began, MICROSECOND);
    int64_t window = MIN(pace->window * SHALLOW_DEPTH / depth, 2 * (int64_t)pace->window);
    pace->window = (unsigned)MAX(MIN(window, MAX_WINDOW), 1);

    int64_t rest = (time - pace->since) * pace->throttle / (100 - pace->throttle);
    int64_t until = time + MIN(rest, MAX_THROTTLE_SLEEP);
    while (pace->throttle && now() < until)
        call_idle(until);
    pace->since = now();
}

static void finish_call(struct call *call, struct caller *self)
{
    if (app.pace.shallow && app.pace.commands >= app.pace.window)
        keep_pace(&app.pace);
    if (app.released.size || app.outlasting.first)
        send_deferred();
    if (call->began)
        trace_call(call->name, call->began);
    bool move = app.migrate_every && self->depth == 1 && ++app.calls % app.migrate_every == 0;
    step_out(self);
    caller_unlock(self);
    if (call->callbacks.first) {
        /* Their calls interrupt nothing. */
        self->depth--;
        run_callbacks(&call->callbacks);
        self->depth++;
    }
    if (move)
        supervisor_ask_to_move();
}

void call_leave(struct call *call)
{
    struct caller *self = call->caller;
    if (!call->refused)
        finish_call(call, self);
    if (self->depth-- < self->locked_out)
        self->locked_out = 0;
    *self->errno_at = call->error;
}
