/*
 * Buffers and images. Access flags are the shim's to enforce: a migrator must be able to read and
 * write all of it. Only an image keeps its kernel access, on which its format may depend.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* The most that the executor may hold on its devices just now. */
static inline uint64_t memory_room(const struct executor *executor)
{
    /* A swap may have come between an allocation's admission and its handler. */
    uint64_t size = executor->allowance.size, reserved = executor->allowance.reserved;
    uint64_t allowed = MAX(size, reserved);
    return executor->memory_limit ? MIN(executor->memory_limit, allowed) : allowed;
}

/*
 * Without its handle, an object is still a full description of itself. One that is no larger than a
 * chunk needs the lock for this.
 */
cl_int memory_create_handle(struct memory *memory, cl_mem_flags host_flags, void *host);
void memory_release_handle(struct memory *memory);
