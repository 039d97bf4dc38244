/*
 * Mapped memory belongs to the app's process, so a mapping keeps its address across a move. To the
 * executor a map is a read, and an unmap a write.
 */
#pragma once

#include "shim/cl/memory.h"

void free_mappings(cl_mem memory);
cl_uint mapping_count(cl_mem memory);
