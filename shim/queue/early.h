/*
 * Commands that count as complete as soon as they are sent.
 *
 * A blocking write on an idle queue has nothing to wait for but itself, and its bytes have been
 * taken. The app could tell in two ways: by asking about its event, which then waits, and through
 * another queue, whose commands then follow it. A marker on such a queue is complete too.
 */
#pragma once

#include "shim/queue/command.h"

/* Just before a command is counted as sent. `event` may be NULL. */
void early_consider(const struct command *command, cl_event event);
/* Has a command follow the latest such write, although it does not name it. */
void early_follow(const struct command *command, struct buffer *waits);

static inline bool event_seems_ended(cl_event event)
{
    return event->is_early || event_has_ended(event);
}

/* Before the app learns anything about an event. */
void early_settle(cl_event event);
