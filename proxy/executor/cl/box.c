#include "proxy/executor/cl/box.h"

size_t first_box(const size_t *extent, size_t pixel_size, size_t offset, size_t size,
                 size_t *origin, size_t *region)
{
    size_t width = extent[0], height = extent[1];
    size_t first = offset / pixel_size, pixels = size / pixel_size;
    origin[0] = first % width;
    origin[1] = first / width % height;
    origin[2] = first / width / height;
    region[0] = MIN(pixels, width - origin[0]);
    region[1] = region[0] == width ? MIN(pixels / width, height - origin[1]) : 1;
    region[2] = region[0] == width && region[1] == height ? pixels / width / height : 1;
    return region[0] * region[1] * region[2] * pixel_size;
}

cl_int enqueue_box(struct command *command, const struct memory *memory,
                   const struct read_fields *box, void *host, bool writing)
{
    static const size_t zero[3];
    const size_t *pitch = box->host ? box->host_pitch : zero;
    cl_mem handle = memory->handle;
    /* Some drivers do a blocking transfer on the calling thread, which saves two wake-ups. */
    cl_bool blocking = box->eager;

#define TRANSFER(kind, ...)                                                                        \
    (writing ? ENQUEUE(command, clEnqueueWrite##kind, handle, blocking, __VA_ARGS__, host)         \
             : ENQUEUE(command, clEnqueueRead##kind, handle, blocking, __VA_ARGS__, host))

    if (memory->type == CL_MEM_OBJECT_IMAGE1D_ARRAY) {
        /* Drivers disagree on which pitch steps between the layers, so both say the same. */
        size_t step = pitch[0] ? pitch[0] : box->region[0] * memory->pixel_size;
        return TRANSFER(Image, box->origin, box->region, step, step);
    }
    if (memory->type != CL_MEM_OBJECT_BUFFER)
        return TRANSFER(Image, box->origin, box->region, pitch[0],
                        box->region[2] > 1 ? pitch[1] : 0);
    if (box->pitch[0])
        return TRANSFER(BufferRect, box->origin, zero, box->region, box->pitch[0], box->pitch[1],
                        pitch[0], pitch[1]);
    return TRANSFER(Buffer, box->origin[0], box->region[0]);
}
