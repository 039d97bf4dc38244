#include "shim/cl/entry.h"

#include <stdatomic.h>

#include "shim/core/call.h"
#include "shim/core/trace.h"
#include "shim/queue/callback.h"
#include "shim/queue/pace.h"
#include "shim/remote/connection.h"
#include "shim/remote/supervisor.h"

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
    if (tracing() || app.moving)
        call->began = now();
    while (app.moves_due && !nested)
        await_change(NEVER);
    pass_gate(self);
}

static void finish_call(struct call *call, struct caller *self)
{
    if (app.moving)
        pace_call(call);
    if (app.released.size || app.outlasting.first)
        send_deferred();
    if (call->began && tracing())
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
