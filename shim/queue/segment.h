/*
 * A connection carries one message at a time, so a transfer that would occupy it for long is cut
 * into segments. Each is a command of its own. Other threads' calls, and a pause, get in between
 * them.
 */
#pragma once

#include "shim/queue/command.h"

/* Whether a transfer of this much is cut, on the app's present connection. */
bool needs_segments(const struct host_box *host);

/* In place of command_send. It returns once only the last segment is outstanding. */
cl_int send_in_segments(const struct command *command, cl_event event, bool may_ask);

/* Writes an allocation's first contents, and waits for that. */
cl_int initialise_in_segments(struct message *message, struct host_box host);

/* No command may join a queue between two segments. Returns whether it had to wait for that. */
bool await_segments(cl_command_queue queue);
