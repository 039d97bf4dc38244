/* The app's side of a transfer: rows in its memory, which travel packed. The gaps are not ours. */
#pragma once

#include "crane/base/bytes.h"

struct host_box {
    char *start; /* NULL for no transfer */
    size_t row_size, rows, slices;
    size_t row_pitch, slice_pitch;
};

static inline struct host_box host_range(const void *start, size_t size)
{
    return (struct host_box){(char *)start, size, 1, 1, size, size};
}

static inline size_t host_box_size(const struct host_box *box)
{
    return box->row_size * box->rows * box->slices;
}

/* From its first byte to its last, gaps included. */
size_t host_box_span(const struct host_box *box);

/* Offsets are into the packed bytes. What lies beyond the box is ignored. */
void host_box_store(const struct host_box *box, size_t offset, struct bytes bytes);
/* Packs into `scratch`, which holds `size` bytes, only if the box has gaps. */
struct bytes host_box_load(const struct host_box *box, size_t offset, size_t size, char *scratch);
bool host_box_has_gaps(const struct host_box *box);
