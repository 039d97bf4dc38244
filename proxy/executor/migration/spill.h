/*
 * An app that has long been silent may only be stopped, so its state is never dropped. Its memory
 * goes to a file, which frees the device's, and comes back when somebody needs it.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* A spill that succeeds takes the file. unspill may drop the lock. */
bool spill(struct executor *executor, int file);
void unspill(struct executor *executor);
