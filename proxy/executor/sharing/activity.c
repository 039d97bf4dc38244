#include "proxy/executor/sharing/activity.h"

#include "proxy/executor/core/wait.h"

#define SAMPLE_INTERVAL (50 * MILLISECOND)
/* While apps of several priorities share the device. */
#define SHARED_INTERVAL (2 * MILLISECOND)
/* The time that a driver gets to finish a marker on an idle queue. */
#define MARKER_TIME (MILLISECOND / 2)
/* A claim outlasts the gaps in which an app computes on the host, and a sample that comes late. */
#define LINGER (5 * MILLISECOND)
#define LEASE (20 * MILLISECOND)
#define AVERAGE_OVER SECOND
#define DEATH_INTERVAL (SECOND / 2)

/* Inside an app, no sample may be in the driver while its exit handlers run. */
static pthread_mutex_t sampling = PTHREAD_MUTEX_INITIALIZER;
static bool is_exiting;
static pid_t process;

static void stop_sampling(void)
{
    if (getpid() != process || !mutex_lock_soon(&sampling))
        return;
    is_exiting = true;
    pthread_mutex_unlock(&sampling);
}

static void look(struct activity *activity)
{
    bool has_above = false, has_below = false;
    for (size_t i = 0; i < activity->membership_count; i++)
        roster_look(&activity->memberships[i], &has_above, &has_below);
    activity->has_above = has_above;
    activity->has_below = has_below;
}

void activity_look_around(struct activity *activity)
{
    for (size_t i = 0; i < activity->membership_count; i++) {
        if (roster_has_changed(&activity->memberships[i])) {
            look(activity);
            return;
        }
    }
}

static void claim(struct activity *activity, int64_t until)
{
    for (size_t i = 0; i < activity->membership_count; i++)
        roster_claim(&activity->memberships[i], until);
}

void activity_note_work(struct activity *activity)
{
    if (activity->sleeps && atomic_exchange(&activity->sleeps, false))
        futex_wake_all(&activity->changes);
    activity_look_around(activity);
    if (activity->has_below)
        claim(activity, now() + LEASE);
}

static bool queue_is_unfinished(struct queue *queue, bool may_mark)
{
    if (queue->marker && event_status(queue->marker) <= CL_COMPLETE) {
        CL(clReleaseEvent, queue->marker);
        queue->marker = NULL;
    }
    if (queue->finished >= queue->version)
        return false;
    if (!queue->marker && queue->marked < queue->version && may_mark) {
        queue->marked = queue->version;
        if (!CL(clEnqueueMarkerWithWaitList, queue->handle, 0, NULL, &queue->marker))
            CL(clFlush, queue->handle);
    }
    return queue->marker;
}

static bool is_unfinished(struct activity *activity, bool may_mark)
{
    struct executor *executor = activity->executor;
    bool unfinished = pthread_mutex_trylock(&executor->lock) != 0;
    if (!unfinished) {
        list_for_each (struct queue, queue, &executor->queues)
            unfinished |= queue->handle && queue_is_unfinished(queue, may_mark);
        pthread_mutex_unlock(&executor->lock);
    }
    unfinished &= !executor->spilling;
    if (unfinished)
        activity->unfinished_at = now();
    return unfinished;
}

bool activity_is_unfinished(struct activity *activity)
{
    return is_unfinished(activity, true);
}

static bool ask_driver(struct activity *activity, bool may_mark)
{
    pthread_mutex_lock(&sampling);
    bool unfinished = !is_exiting && is_unfinished(activity, may_mark);
    pthread_mutex_unlock(&sampling);
    return unfinished;
}

/* An app that waits for its device keeps it busy, however short its kernels are. */
static bool sample(struct activity *activity)
{
    if (activity->executor->waits_for_device) {
        activity->unfinished_at = now();
        return true;
    }
    if (!ask_driver(activity, true))
        return false;
    usleep(MARKER_TIME / MICROSECOND);
    return ask_driver(activity, false);
}

static void join_new_devices(struct activity *activity, uint64_t *joined)
{
    const struct executor *executor = activity->executor;
    for (size_t i = 0; i < MIN(executor->device_count, 64); i++) {
        size_t count = activity->membership_count;
        if (!(executor->used_devices & ~*joined & (uint64_t)1 << i) || count == MAX_DEVICES)
            continue;
        *joined |= (uint64_t)1 << i;
        if (roster_join(&activity->memberships[count], activity->prefix, &executor->devices[i],
                        activity->priority))
            activity->membership_count++;
        else if (activity->priority)
            complain("warning: this app's priority has no effect: %s-* cannot be used.",
                     activity->prefix);
    }
}

static void count(struct activity *activity, bool is_busy, int64_t length)
{
    int64_t before = activity->busy_permille, weight = MIN(length, AVERAGE_OVER);
    int64_t step = ((is_busy ? 1000 : 0) - before) * weight;
    activity->busy_time += is_busy ? length : 0;
    activity->busy_permille =
        (unsigned)(before + (step + (is_busy ? 1 : -1) * (AVERAGE_OVER - 1)) / AVERAGE_OVER);
}

/* Nothing is counted while the thread sleeps. */
unsigned activity_busy_permille(const struct activity *activity)
{
    int64_t idle = activity->sleeps ? MIN(now() - activity->used_at, AVERAGE_OVER) : 0;
    return (unsigned)(activity->busy_permille * (AVERAGE_OVER - idle) / AVERAGE_OVER);
}

static void *watch(void *argument)
{
    struct activity *activity = argument;
    struct executor *executor = activity->executor;
    uint64_t joined = 0, seen = 0;
    bool was_active = false;
    for (int64_t last = now(), looked_at = last;;) {
        uint32_t changes = activity->changes;
        if (activity->stops)
            break;
        join_new_devices(activity, &joined);
        uint64_t work = executor->work;
        bool is_busy = sample(activity), is_active = is_busy || work != seen;
        int64_t time = now();
        count(activity, is_busy, time - last);
        if (is_active)
            activity->used_at = time;
        if (activity->has_below && (is_active || was_active))
            claim(activity, time + (is_active ? LEASE : LINGER));
        bool is_shared = activity->has_above || activity->has_below;
        if (is_shared && time - looked_at > DEATH_INTERVAL) {
            look(activity);
            looked_at = time;
        }
        seen = work;
        was_active = is_active;
        if (time - activity->used_at < SAMPLE_INTERVAL * 2) {
            futex_await(&activity->changes, changes,
                        time + (is_shared ? SHARED_INTERVAL : SAMPLE_INTERVAL));
        } else {
            activity->sleeps = true;
            if (executor->work == seen)
                futex_await(&activity->changes, changes, NEVER);
            activity->sleeps = false;
            count(activity, false, now() - time);
            time = now();
        }
        last = time;
    }
    for (size_t i = 0; i < activity->membership_count; i++)
        roster_leave(&activity->memberships[i]);
    return NULL;
}

void activity_start(struct executor *executor, const char *prefix, int64_t priority)
{
    struct activity *activity = shortcut_disabled("sharing") ? NULL : malloc(sizeof(*activity));
    if (!activity)
        return;
    *activity =
        (struct activity){executor, strdup(prefix), priority, .gate.window = 1, .used_at = now()};
    if (process != getpid()) {
        process = getpid();
        sampling = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        atexit(stop_sampling);
    }
    if (activity->prefix && thread_start(&activity->thread, "crane-activity", watch, activity)) {
        executor->activity = activity;
        return;
    }
    free(activity->prefix);
    free(activity);
}

void activity_stop(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    struct activity *activity = executor->activity;
    executor->activity = NULL;
    pthread_mutex_unlock(&executor->lock);
    if (!activity)
        return;
    activity->stops = true;
    futex_wake_all(&activity->changes);
    pthread_join(activity->thread, NULL);
    free(activity->prefix);
    free(activity);
}
