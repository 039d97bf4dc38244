/*
 * A reader of shared memory may spin for a moment before it sleeps, which saves a wake-up.
 *
 * That loses wherever somebody else could use the core. So the worker allows it only while cores
 * are idle, and the first reader that is preempted in a spin takes the permission back for both.
 */
#pragma once

#include "crane/wire/transport/ring.h"

/* The worker's. It starts zeroed. */
struct spin_policy {
    int64_t review_at;
    bool is_allowed;
};

/* It looks at the machine only now and then, so it may be called for every wait. */
void spin_review(struct spin_policy *policy, struct ring *in, struct ring *out);

/* For a reader that has set its state in order to sleep. True if the doorbell has rung. */
bool spin_on(struct ring *in, struct ring *out, uint32_t doorbell);
