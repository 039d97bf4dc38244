#include "shim/queue/host_box.h"

size_t host_box_span(const struct host_box *box)
{
    return host_box_size(box) ? (box->slices - 1) * box->slice_pitch +
                                    (box->rows - 1) * box->row_pitch + box->row_size
                              : 0;
}

bool host_box_has_gaps(const struct host_box *box)
{
    return host_box_span(box) != host_box_size(box);
}

static void copy_rows(const struct host_box *box, size_t offset, char *packed, size_t size,
                      bool store)
{
    while (size) {
        size_t row = offset / box->row_size, column = offset % box->row_size;
        size_t part = MIN(size, box->row_size - column);
        char *host = box->start + row / box->rows * box->slice_pitch +
                     row % box->rows * box->row_pitch + column;
        memcpy(store ? host : packed, store ? packed : host, part);
        offset += part;
        packed += part;
        size -= part;
    }
}

void host_box_store(const struct host_box *box, size_t offset, struct bytes bytes)
{
    size_t size = host_box_size(box);
    if (offset < size)
        copy_rows(box, offset, (char *)bytes.data, MIN(bytes.size, size - offset), true);
}

struct bytes host_box_load(const struct host_box *box, size_t offset, size_t size, char *scratch)
{
    if (!host_box_has_gaps(box))
        return (struct bytes){box->start + offset, size};
    copy_rows(box, offset, scratch, size, false);
    return (struct bytes){scratch, size};
}
