/* Boxes of buffers and images, and the packed bytes that they hold. */
#pragma once

#include "proxy/executor/cl/command.h"

/* The first box of a range of the packed pixels of `extent`. Returns its size in bytes. */
size_t first_box(const size_t *extent, size_t pixel_size, size_t offset, size_t size,
                 size_t *origin, size_t *region);

/* One command of the driver's. The bytes are packed, unless `host` is the app's own memory. */
cl_int enqueue_box(struct command *command, const struct memory *memory,
                   const struct read_fields *box, void *host, bool writing);
