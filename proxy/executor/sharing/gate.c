#include "proxy/executor/sharing/gate.h"

#define WINDOW_TIME (2 * MILLISECOND)
#define MAX_WINDOW 1024
/* So the app keeps 4% of the device's time, and never starves. */
#define REST_FACTOR 24
#define SHORTEST_POLL (100 * MICROSECOND)
#define LONGEST_POLL (2 * MILLISECOND)

static int64_t claimed_until(const struct activity *activity)
{
    int64_t until = 0;
    for (size_t i = 0; i < activity->membership_count; i++) {
        int64_t each = roster_claimed_until(&activity->memberships[i]);
        until = MAX(until, each);
    }
    return until;
}

/* The app may have gone on to other things long after its commands had ended. */
static void close_window(struct activity *activity, int64_t time)
{
    struct gate *gate = &activity->gate;
    int64_t seen_at = MAX(activity->unfinished_at, gate->admitted_at);
    int64_t ended_at = MIN(time, seen_at + LONGEST_POLL);
    int64_t fitting = gate->commands * WINDOW_TIME / MAX(ended_at - gate->opened_at, 1);
    gate->window = (unsigned)MAX(MIN(MIN(fitting, 2 * gate->commands), MAX_WINDOW), 1);
    gate->rests_until = ended_at + REST_FACTOR * (ended_at - gate->admitted_at);
    gate->commands = 0;
}

int64_t gate_admit(struct activity *activity)
{
    struct gate *gate = &activity->gate;
    activity_look_around(activity);
    if (!activity->has_above) {
        /* Or all that it does until the next urgent app comes would count as one command. */
        gate->commands = 0;
        return 0;
    }
    int64_t time = now(), claimed = claimed_until(activity);
    if (gate->commands >= (claimed > time ? 1 : gate->window)) {
        if (activity_is_unfinished(activity))
            return time + MAX(MIN((time - gate->opened_at) / 16, LONGEST_POLL), SHORTEST_POLL);
        close_window(activity, time);
    }
    if (claimed > time && gate->rests_until > time)
        return MIN(claimed, gate->rests_until);
    if (!gate->commands++)
        gate->opened_at = time;
    gate->admitted_at = time;
    return 0;
}
