/*
 * Mapped memory belongs to the app's process, so a mapping keeps its address across a move. To the
 * executor a map is a read, and an unmap a write.
 */
#pragma once

#include "shim/cl/memory.h"

/* These submit a command that has begun. */
void *map_memory(struct command *command, cl_mem memory, cl_map_flags flags, const size_t *origin,
                 const size_t *region, cl_int *errcode);
cl_int unmap_memory(struct command *command, cl_mem memory, const void *start);

void free_mappings(cl_mem memory);
cl_uint mapping_count(cl_mem memory);
bool is_mapped_for_writing(cl_mem buffer, size_t offset, size_t size);
/* Directly, or through a view. */
bool is_mapped_at(cl_mem root, const void *pointer);
/* Whether bytes that may have yet to reach the device hold an address in SVM or USM. */
bool host_holds_address(void);
