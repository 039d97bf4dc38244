/*
 * Program-scope variables, which an accessor kernel copies to and from a buffer of Crane's.
 *
 * They are saved whenever the queues are quiesced, and loaded again before the program's next
 * launch. So the buffer has them in every move, snapshot and restore point, and a journal starts
 * by loading them. The executor sees only ordinary launches.
 */
#pragma once

#include "shim/queue/command.h"

/* `buffer` is a reference that this takes. False when out of memory. */
bool variables_add(const struct object *build, uint64_t accessor, cl_mem buffer);
void variables_forget(const struct object *build);

/* It does not drop the lock. */
void variables_before_launch(const struct command *launch, struct buffer *waits);
/* With the gate closed and the queues idle. False unless it is still closed, and all are saved. */
bool variables_save(int64_t deadline);
