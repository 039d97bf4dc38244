/*
 * Reads and writes. Their bytes are packed. On a discrete device they go in parts, through pinned
 * memory: to map a little of a buffer, its driver may pin as much as the whole, and keep that.
 * On a device that shares the host's memory they take one of three paths:
 *
 * - by pointer, on the direct route;
 * - eagerly, through a mapping, when the shim knows that the queue has nothing to wait for;
 * - otherwise, or if the mapping fails, through staging memory, at the cost of one more copy.
 */
#pragma once

#include "proxy/executor/cl/command.h"

/* Has a write that is halfway go on through staging memory, so that it leaves nothing mapped. */
bool stage_incoming(struct client *client);
void abandon_incoming(struct client *client);
