/*
 * Copy-on-write, by which a visitor reads memory as of one moment while the app goes on writing it.
 *
 * Before the first command that may write a frozen allocation, that is copied: on the device if
 * there is room, or else to the host's memory. With no room in either, the command waits until the
 * visitor has thawed the allocation. A freeze is given up if its visitor keeps the app waiting
 * idly.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* Before each of the app's messages, while there is a freeze. It may drop the lock. */
void freeze_preserve(struct executor *executor, const struct message *message);
/* The allocation or its copy. NULL unless it is frozen for this client. */
struct memory *freeze_find(const struct client *client, uint64_t id);
/* NULL stands for any client. */
void freeze_drop(struct executor *executor, const struct client *client);
