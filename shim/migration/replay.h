/*
 * Plays the journal to a destination that holds the restore point, and checks what comes back.
 *
 * What the app has had already is compared: the hash of each read, the kernels' output, and the
 * number of failures. What it is still waiting for is held until the replay is known to agree.
 */
#pragma once

#include "shim/remote/connection.h"

/* What a move's destination has replayed already. All zeros before a recovery. */
struct replayed {
    uint64_t position;
    struct map unmatched; /* a read's hash, from the journal or the replay, until the other comes */
    struct buffer output;
};

void replayed_free(struct replayed *replayed);

/*
 * Drops the lock, but not between the journal's end and its return, so the caller can commit.
 * `held` gets the packets that the app must then receive, and `problem` the reason for a refusal.
 */
enum refusal replay_journal(struct connection *destination, const struct replay_fields *fields,
                            struct replayed *so_far, struct buffer *held, struct buffer *problem);
