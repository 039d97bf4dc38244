#include "shim/queue/pace.h"

#include "shim/queue/queue.h"
#include "shim/remote/connection.h"

/* About this much of the app's work is in flight at a time, or else a round trip's worth. */
#define SHALLOW_DEPTH (2 * MILLISECOND)
#define MAX_WINDOW 4096
#define MAX_THROTTLE_SLEEP (10 * MILLISECOND)
#define STALL_BREAK MILLISECOND
#define STALL_PATIENCE SECOND

/* Lets the device catch up, so that a pause finds little to quiesce. */
static void keep_shallow(struct pace *pace)
{
    int64_t round_trip = connection_round_trip(), began = now();
    pace->commands = 0;
    finish_all_queues(NEVER);

    /* The link's delay is no work, and a smaller window would only pay it more often. */
    int64_t time = now(), waited = MIN(time - began, round_trip);
    int64_t depth = MAX(time - began - waited, MICROSECOND);
    int64_t window = pace->window * MAX(SHALLOW_DEPTH, round_trip) / depth;
    int64_t most = (int64_t)pace->window * (round_trip > SHALLOW_DEPTH ? 16 : 2);
    pace->window = (unsigned)MAX(MIN(MIN(window, most), MAX_WINDOW), 1);

    int64_t rest = (time - pace->since) * pace->throttle / (100 - pace->throttle);
    int64_t until = time + MIN(rest, MAX_THROTTLE_SLEEP);
    while (pace->throttle && now() < until)
        call_idle(until);
    pace->since = now();
    app.stalls.held += waited + pace->since - time;
}

static void await_credit(struct pace *pace)
{
    int64_t began = now();
    while (pace->follows && pace->credit < 0)
        call_idle(NEVER);
    app.stalls.held += now() - began;
}

static void note_stall(struct call *call)
{
    struct caller *self = call->caller;
    int64_t began = MAX(call->began, app.stalls.began);
    if (self->stall_began < app.stalls.began || began - self->left_at > STALL_BREAK)
        self->stall_began = began;
    self->left_at = now();
    app.stalls.longest = MAX(app.stalls.longest, self->left_at - self->stall_began);
    if (self->has_result) {
        self->stall_began = 0;
        app.stalls.open = false;
        announce_change();
    }
    self->has_result = false;
}

void pace_call(struct call *call)
{
    struct pace *pace = &app.pace;
    if (pace->shallow && pace->commands >= pace->window && app.connection)
        keep_shallow(pace);
    if (pace->follows && !call_is_nested())
        await_credit(pace);
    note_stall(call);
}

struct stalls pace_await_stalls(void)
{
    int64_t deadline = now() + STALL_PATIENCE;
    while (app.stalls.open) {
        bool was_in_call = app.busy;
        if (!await_change(MIN(deadline, now() + 2 * STALL_BREAK)) &&
            (now() >= deadline || (!was_in_call && !app.busy)))
            break;
    }
    return app.stalls;
}
