/*
 * Allocations that the host and the device use in turn, with no mapping between: USM, mostly.
 *
 * The shim handles no signals, so it cannot trap the host's accesses. It keeps a twin instead,
 * which has the bytes that both sides last agreed on. What differs from the twin is pushed before
 * a command that may use it, and pulled before the app can learn that a command has ended.
 */
#pragma once

#include "shim/queue/command.h"
#include "shim/queue/operand.h"

/* The host's bytes must be zeros. So are the device's, unless `written_by` is given. */
bool coherence_start(struct allocation *allocation, cl_command_queue written_by);
void coherence_stop(struct allocation *allocation);

/* These drop the lock. */
cl_int coherence_push(struct command *command);
/* If there is anything to pull, it first waits for all that has been sent. */
void coherence_pull(void);

/* After each push, once its command has been sent or has failed. */
void coherence_end(struct command *command);

/* As a command is sent: has it follow the pushes, and notes what it may write. */
void coherence_note_sending(const struct command *command, struct buffer *waits);
