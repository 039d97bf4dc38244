#include "shim/queue/callback.h"

#include "shim/core/object.h"
#include "shim/queue/coherence.h"
#include "shim/remote/connection.h"

/*
 * A callback may need a lock that the waiting thread holds, which works on drivers that call back
 * late. So the wait is bounded, and more tightly for a function that keeps overrunning the bound.
 * It is counted in steps, so that time for which the app was paused or stopped is left out.
 */
#define PATIENCE (2 * SECOND)
#define PATIENCE_STEPS 8
#define MAX_OVERRUNS 6

struct callback *callback_new(void *function, void *handle, void *user_data)
{
    struct callback *callback = malloc(sizeof(*callback));
    if (callback)
        *callback =
            (struct callback){.function = function, .handle = handle, .user_data = user_data};
    return callback;
}

static void invoke(const struct callback *callback)
{
    if (callback->of_event) {
        void (*notify)(cl_event, cl_int, void *) = callback->function;
        notify(callback->handle, callback->status, callback->user_data);
    } else {
        void (*notify)(void *, void *) = callback->function;
        notify(callback->handle, callback->user_data);
    }
}

static void retire(struct callback *callback)
{
    if (callback->of_event) {
        object_unref(callback->handle);
        send_deferred();
    }
    free(callback);
}

void run_callbacks(struct list *callbacks)
{
    list_for_each_safe (struct callback, callback, callbacks) {
        invoke(callback);
        pthread_mutex_lock(&app.lock);
        retire(callback);
        pthread_mutex_unlock(&app.lock);
    }
}

static uintptr_t overruns_of(const struct callback *callback)
{
    return (uintptr_t)map_get(&app.callbacks.overruns, (uintptr_t)callback->function);
}

static void set_overruns(const struct callback *callback, uintptr_t count)
{
    if (count)
        map_put(&app.callbacks.overruns, (uintptr_t)callback->function, (void *)count);
    else
        map_remove(&app.callbacks.overruns, (uintptr_t)callback->function);
}

static struct callback *running_from(const void *source)
{
    list_for_each (struct callback, callback, &app.callbacks.running) {
        if (callback->source == source)
            return callback;
    }
    return NULL;
}

static struct callback *running_here(void)
{
    list_for_each (struct callback, callback, &app.callbacks.running) {
        if (pthread_equal(callback->thread, pthread_self()))
            return callback;
    }
    return NULL;
}

/* The one that no other may pass. */
static struct callback *running_actively(void)
{
    list_for_each (struct callback, callback, &app.callbacks.running) {
        if (!callback->idle && !callback->overdue)
            return callback;
    }
    return NULL;
}

static struct callback *next_to_run(void)
{
    if (running_actively())
        return NULL;
    list_for_each (struct callback, callback, &app.callbacks.due) {
        if (!running_from(callback->source))
            return callback;
    }
    return NULL;
}

static void run_in_turn(struct callback *callback)
{
    list_remove(&app.callbacks.due, &callback->node);
    list_append(&app.callbacks.running, &callback->node);
    callback->thread = pthread_self();
    if (callback->awaited)
        announce_change();
    if (callback->of_event && (app.stale || app.is_cohering)) {
        pass_gate(this_caller());
        coherence_pull();
        step_out(this_caller());
    }
    pthread_mutex_unlock(&app.lock);
    invoke(callback);
    pthread_mutex_lock(&app.lock);
    list_remove(&app.callbacks.running, &callback->node);
    if (callback->awaited && !callback->overdue && overruns_of(callback))
        set_overruns(callback, overruns_of(callback) - 1);
    announce_change();
    retire(callback);
}

static void *serve_callbacks(void *unused)
{
    pthread_mutex_lock(&app.lock);
    for (;;) {
        struct callback *callback = next_to_run();
        if (!callback) {
            pthread_cond_wait(&app.callback_due, &app.lock);
            continue;
        }
        app.callbacks.spare_threads--;
        run_in_turn(callback);
        app.callbacks.spare_threads++;
    }
    return unused;
}

static void dispatch(void)
{
    if (app.callbacks.spare_threads)
        pthread_cond_signal(&app.callback_due);
    else if (next_to_run())
        app.callbacks.spare_threads += thread_start(NULL, "crane-callback", serve_callbacks, NULL);
}

void callback_schedule(struct callback *callback)
{
    callback->serial = ++app.callbacks.last_serial;
    list_append(&app.callbacks.due, &callback->node);
    if (!running_from(callback->source))
        dispatch();
}

void callback_idle(int64_t deadline)
{
    struct callback *own = running_here();
    if (own) {
        own->idle = true;
        dispatch();
    }
    call_idle(deadline);
    if (own)
        own->idle = false;
}

static bool can_be_awaited(const struct callback *callback, const void *source, uint64_t newest)
{
    const struct callback *running = running_from(callback->source);
    return callback->serial <= newest &&
           (!source || !callback->source || callback->source == source) &&
           (!running || (!running->overdue && running != running_here()));
}

/* What a wait is held up by: a callback that it wants, or the one that is running ahead of that. */
static struct callback *find_obstacle(const void *source, uint64_t newest)
{
    list_for_each (struct callback, callback, &app.callbacks.running) {
        if (can_be_awaited(callback, source, newest))
            return callback;
    }
    list_for_each (struct callback, callback, &app.callbacks.due) {
        if (!can_be_awaited(callback, source, newest))
            continue;
        struct callback *ahead = running_actively();
        return ahead && ahead != running_here() ? ahead : callback;
    }
    return NULL;
}

static void give_up_on(struct callback *callback)
{
    if (!app.callbacks.has_overrun)
        complain("a callback has not returned in %d s, so a call that waited for it goes on.",
                 (int)(PATIENCE / SECOND));
    app.callbacks.has_overrun = callback->overdue = true;
    set_overruns(callback, MIN(overruns_of(callback) + 1, MAX_OVERRUNS));
    dispatch();
    announce_change();
}

void await_callbacks(const void *source)
{
    uint64_t newest = app.callbacks.last_serial, timed = 0;
    int64_t until = 0;
    unsigned steps = 0;
    bool was_running = false;
    for (struct callback *obstacle; (obstacle = find_obstacle(source, newest));) {
        bool running = running_from(obstacle->source) == obstacle;
        /* Time in which Crane holds a callback up is not the callback's. */
        if (obstacle->serial != timed || running != was_running || app.moves_due || app.building) {
            timed = obstacle->serial;
            was_running = running;
            until = steps = 0;
        }
        if (now() >= until) {
            if (steps++ == PATIENCE_STEPS) {
                /* There is no thread to start it. */
                if (!running)
                    return;
                give_up_on(obstacle);
                continue;
            }
            int64_t patience = running ? PATIENCE >> 2 * overruns_of(obstacle) : PATIENCE;
            until = now() + patience / PATIENCE_STEPS;
        }
        obstacle->awaited = true;
        callback_idle(until);
    }
}

cl_int add_destructor(struct list *destructors, void *function, void *handle, void *user_data)
{
    if (!function)
        return CL_INVALID_VALUE;
    struct callback *callback = callback_new(function, handle, user_data);
    if (!callback)
        return CL_OUT_OF_HOST_MEMORY;
    list_append(destructors, &callback->node);
    return CL_SUCCESS;
}

void schedule_destructors(struct list *destructors)
{
    while (destructors->last) {
        struct callback *callback = list_entry(destructors->last, struct callback);
        list_remove(destructors, &callback->node);
        if (app.release_callbacks)
            list_append(app.release_callbacks, &callback->node);
        else
            callback_schedule(callback);
    }
}
