/*
 * An app that has long been silent may only be stopped, so its state is never dropped. The worker's
 * Python copies its memory to a file, which frees the device's, and back when somebody needs it.
 *
 * From spill_begin to spill_end only that one thread has the memory. Other clients wait.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* Fails while the app has work in progress. `sizes` gets each root allocation's id and size. */
bool spill_begin(struct executor *executor, struct buffer *sizes);
void spill_release_memory(struct executor *executor);
/* Others may have filled the device meanwhile. */
bool spill_allocate_memory(struct executor *executor);
void spill_end(struct executor *executor);

bool spill_holds_up(const struct message *message);
/* Drops the lock until the memory is back. */
void spill_await_end(struct executor *executor);
