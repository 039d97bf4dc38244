#include "shim/call.h"

#include "shim/callback.h"
#include "shim/keeper.h"
#include "shim/link.h"
#include "shim/queue.h"
#include "shim/trace.h"

/* While a move is under way, about this much of the app's work is in flight at a time. */
#define SHALLOW_DEPTH (2 * MILLISECOND)
#define MAX_WINDOW 4096
#define MAX_THROTTLE_SLEEP (10 * MILLISECOND)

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

static void pass_gate(void)
{
    while (gate_is_closed() || (!app.link && app.device_count))
        cond_wait_until(&app.changed, &app.lock, app.closed_until ? app.closed_until : NEVER);
    app.busy++;
}

static void step_out(void)
{
    if (!--app.busy && app.closed_until)
        announce_change();
}

void call_idle(int64_t deadline)
{
    step_out();
    cond_wait_until(&app.changed, &app.lock, deadline);
    pass_gate();
}

/* A forked child's destructors make such calls, and need no worker for them. */
static bool only_counts_references(const char *name)
{
    return !strncmp(name, "clRetain", strlen("clRetain")) ||
           !strncmp(name, "clRelease", strlen("clRelease"));
}

struct call call_enter(const char *name)
{
    struct call call = {.name = name};
    pthread_mutex_lock(&app.lock);
    if (!app.started && !only_counts_references(name))
        session_start();
    if (tracing())
        call.began = now();
    while (app.moves_due)
        pthread_cond_wait(&app.changed, &app.lock);
    pass_gate();
    return call;
}

/* Lets the device catch up, so that a pause finds little to drain. */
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

void call_leave(struct call *call)
{
    if (app.pace.shallow && app.pace.commands >= app.pace.window)
        keep_pace(&app.pace);
    if (app.released.size || app.outlasting.first)
        send_deferred();
    if (call->began)
        trace_call(call->name, call->began);
    bool move = app.migrate_every && ++app.calls % app.migrate_every == 0;
    step_out();
    pthread_mutex_unlock(&app.lock);
    if (call->callbacks.first)
        run_callbacks(&call->callbacks);
    if (move)
        keeper_ask_to_move();
}
