/*
 * Buffers and images. Access flags are the shim's to enforce: a migrator must be able to read and
 * write all of it. Only an image keeps its kernel access, on which its format may depend.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* Without its handle, an object is still a full description of itself. */
cl_int memory_create_handle(struct memory *memory, cl_mem_flags host_flags, void *host);
void memory_release_handle(struct memory *memory);
