/*
 * A move's destination replays the journal while the app runs on, until it has caught up.
 *
 * Nothing that it sends back reaches the app. The migrator compares both ends in the pause, so a
 * replay may go wrong in any way, and is dropped as soon as it is seen to.
 *
 * Under a deadline, the move's mark is also the restore point of an app that has no other. The
 * replay then checks all that a recovery does, and one can carry on from where it has got to.
 */
#pragma once

#include "shim/migration/replay.h"

struct follower;

/* From the journal's mark for this move. NULL if there is none. */
struct follower *follower_new(struct connection *destination);
void follower_free(struct follower *follower);

/*
 * Replays for about half a second at most, and adds to `made` the ids of the objects that it has
 * made. Only while it is behind may the destination still be at work. Drops the lock.
 */
enum following follower_run(struct follower *follower, const struct follow_fields *fields,
                            struct buffer *made);

/* For a recovery, once the source is lost. False if the replay has differed. Drops the lock. */
bool follower_hand_over(struct follower *follower, struct replayed *so_far);
