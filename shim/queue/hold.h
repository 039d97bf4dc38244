/*
 * Commands that wait, however indirectly, for an unset user event. They stay here until it is set,
 * so that an executor never has work that it cannot finish, and a move need not wait for the app.
 */
#pragma once

#include "shim/queue/command.h"

bool command_must_be_held(const struct command *command);
cl_int hold_command(const struct command *command, cl_event event);
bool holds_command_before(cl_command_queue queue, uint64_t id);
/* The event has been sent, or has ended. This sends nothing, so it is safe anywhere. */
void unblock_dependants(cl_event event);
void release_held_commands(void);
