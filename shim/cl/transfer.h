/* Reads and writes. The shim touches the app's memory for these, so its checks are final. */
#pragma once

#include "shim/cl/memory.h"

/* Turns a command into a read or a write of a box, with `host` as its other side. */
void set_transfer(struct command *command, enum opcode op, cl_mem memory, const size_t *origin,
                  const size_t *region, struct host_box host);
bool host_may(cl_mem memory, enum opcode op);
