/*
 * Messages are delivered under the executor's lock, and whoever should read them may be stopped.
 * Those that cannot go into the channel at once wait here, to be written with no lock held.
 */
#pragma once

#include <pthread.h>

#include "crane/wire/channel.h"

struct outbox {
    pthread_mutex_t lock; /* the innermost of all */
    struct buffer packets;
    _Atomic bool in_use; /* until all that was put in is in the channel: nothing may overtake it */
};

/* False if the message is too long to encode, or memory has run out. */
bool outbox_put(struct outbox *outbox, const struct message *message);
/* Waits for room in the channel. One thread at a time may do this. */
void outbox_flush(struct outbox *outbox, struct channel *channel);
