/*
 * The app's transfers on a discrete device. Each goes in parts, through pinned memory.
 *
 * Every part is a command on the app's own queue that waits for the one before, and no other
 * message of the app's is run in between. So order, errors and times are the driver's. On an idle
 * queue only a few parts exist at once, and the bus carries one while the next is copied. On a busy
 * queue all are enqueued at once, since nothing here may wait for the app's kernels.
 *
 * These drop the executor's lock for whatever may be slow.
 */
#pragma once

#include "proxy/executor/cl/command.h"

/* Makes room for the bytes from `offset` on, of a transfer of `size`. The part is the last. */
cl_int part_begin(struct command *command, const struct memory *memory, size_t offset, size_t size,
                  struct part **part);
cl_int part_enqueue(struct command *command, struct memory *memory, struct part *part);

cl_int read_in_parts(struct command *command, struct memory *memory, size_t size);
