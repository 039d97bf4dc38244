/* Commands that work on memory within the device: copies, fills and placement hints. */
#pragma once

#include "shim/cl/memory.h"

/* These check and submit a command that has begun. */
cl_int copy_range(struct command *command, cl_mem source, cl_mem target, size_t source_offset,
                  size_t target_offset, size_t size);
cl_int fill_range(struct command *command, cl_mem buffer, struct bytes pattern, size_t offset,
                  size_t size);
