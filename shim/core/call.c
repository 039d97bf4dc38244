#include "shim/core/call.h"

#include <errno.h>
#include <signal.h>

/* A send can take for ever on a cut link, and Ctrl-C must still work. */
#define MAX_DEFERRAL (2 * SECOND)

/* A library's thread-local costs a function call at each use, so a call looks it up once. */
__attribute__((noinline)) struct caller *this_caller(void)
{
    static _Thread_local struct caller caller;
    if (!caller.errno_at)
        caller.errno_at = &errno;
    return &caller;
}

void call_defer_signals(void)
{
    struct caller *self = this_caller();
    if (!self->depth || self->deferred_at)
        return;
    sigset_t signals;
    fill_with_all_but_faults(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, &self->mask);
    self->deferred_at = now();
}

void admit_signals(struct caller *self)
{
    self->deferred_at = 0;
    pthread_sigmask(SIG_SETMASK, &self->mask, NULL);
}

void call_admit_overdue_signals(void)
{
    struct caller *self = this_caller();
    if (self->deferred_at && now() - self->deferred_at > MAX_DEFERRAL)
        admit_signals(self);
}

bool call_unlock(void)
{
    return caller_unlock(this_caller());
}

void call_relock(bool deferred)
{
    if (deferred)
        call_defer_signals();
    pthread_mutex_lock(&app.lock);
}

bool await_change(int64_t deadline)
{
    uint32_t seen = app.changes;
    app.awaited = true;
    bool deferred = call_unlock();
    futex_await(&app.changes, seen, deadline);
    call_relock(deferred);
    return deadline == NEVER || now() < deadline;
}

void gate_open(void)
{
    app.closed_until = 0;
    announce_change();
}

bool gate_is_closed(void)
{
    if (app.closed_until && now() >= app.closed_until)
        gate_open();
    return app.closed_until;
}

bool call_is_nested(void)
{
    return this_caller()->depth > 1;
}

void call_idle(int64_t deadline)
{
    struct caller *self = this_caller();
    step_out(self);
    await_change(deadline);
    pass_gate(self);
}
