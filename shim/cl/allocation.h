/*
 * Allocations: memory that the app knows by its address, whether SVM or USM. Each is a buffer, so
 * it moves as one, and has pages in the app, which stay at that address for life.
 */
#pragma once

#include "shim/cl/memory.h"

/* `type` is USM's, or zero for SVM. Returns the address. */
void *allocation_new(cl_context context, cl_uint type, cl_device_id device, cl_bitfield flags,
                     size_t size, size_t alignment, cl_int *errcode);
/* The memory goes once the commands that have been sent have ended. */
cl_int allocation_free(cl_context context, const void *pointer);
void allocation_destroy(struct allocation *allocation);

/* The allocation of this context that the pointer is in, or just past. NULL if there is none. */
cl_mem allocation_find(cl_context context, const void *pointer, size_t *offset);

/* Until the first mapping, the host's access is a fault, which is better than stale bytes. */
bool allocation_open(struct allocation *allocation);
/* For the host's side of a read or a write, which may be in an allocation that is not mapped. */
cl_int allocation_lend_to_host(const void *pointer);

/* These check and submit a command that has begun. Either side of a copy may be plain memory. */
cl_int allocation_copy(struct command *command, void *target, const void *source, size_t size);
cl_int allocation_fill(struct command *command, void *target, struct bytes pattern, size_t size);
