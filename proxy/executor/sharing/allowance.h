/*
 * On a host that swaps, the daemon says how much of the device's memory each worker may hold. An
 * allocation beyond that waits, as any use of memory does while it is spilled.
 *
 * These need no lock, so a daemon is answered while a driver holds the executor's.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* Whether the message can run now. If not, the worker's Python has been told what it needs. */
bool allowance_admits(struct client *client, const struct message *message);
/* After a message that was admitted has run. */
void allowance_settle(struct executor *executor, const struct message *message);

/* Never below what is in use, which is not so while it is spilled. */
void allowance_set(struct executor *executor, uint64_t size);
/* The allocation that is waiting fails. */
void allowance_deny(struct executor *executor);
