/* Reads that have been sent and have yet to fill the app's memory, found by address. */
#pragma once

#include "shim/queue/event.h"

/* Returns false when out of memory. */
bool reads_add(cl_event read);
void reads_remove(cl_event read);
/* One that may land in the box, unless it is on the queue `except`. NULL if there is none. */
cl_event reads_find(const struct host_box *box, cl_command_queue except);
