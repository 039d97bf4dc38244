/* Buffers and images. Their contents are the executor's; their flags and mappings are the shim's.
 */
#pragma once

#include "shim/queue/command.h"

struct _cl_mem {
    struct object object;
    cl_context context;
    cl_mem parent; /* whose storage this one is a view of */
    cl_mem root;   /* owns the storage; may be this one */
    cl_mem_object_type type;
    cl_mem_flags flags;
    size_t size, offset;
    bool has_properties, outlasted;
    bool untried; /* a large root that the driver has yet to accept a command on */
    struct list destructors;

    /* A buffer has pixels of one byte, and the extent {size, 1, 1}. */
    cl_image_format format;
    size_t pixel_size, extent[3];
    size_t pitch[2]; /* from one y to the next, and one z to the next, in host memory */

    char *host;   /* with CL_MEM_USE_HOST_PTR */
    char *shadow; /* otherwise, what mappings point into */
    struct list mappings;
};

static inline bool is_image(cl_mem memory)
{
    return memory->type != CL_MEM_OBJECT_BUFFER;
}

/* Checks flags and a host pointer, and adds what a view inherits from `parent`, which may be NULL.
 */
cl_int check_memory_flags(cl_mem_flags *flags, const void *host, cl_mem parent);
cl_mem memory_new(cl_context context, cl_mem parent, cl_mem_flags flags, size_t size, void *host);
/* Gives a new allocation its first contents. */
cl_int memory_initialise(cl_mem memory, const struct host_box *contents);

/* Checks that a command's operand is a buffer, or an image, of its context. */
cl_int check_operand(struct command *command, cl_mem memory, bool image);
/* Whether a box of pixels lies within the extent. */
bool box_fits(cl_mem memory, const size_t *origin, const size_t *region);

/* A box in a buffer. Pitches that are zero are filled in. */
struct rect {
    const size_t *origin, *region;
    size_t pitch[2];
    size_t start, end; /* in bytes */
};

cl_int check_rect(struct rect *rect);

/* transfer.c. Turns a command into a read or a write of a box, with `host` as its other side. */
void set_transfer(struct command *command, enum opcode op, cl_mem memory, const size_t *origin,
                  const size_t *region, struct host_box host);
bool host_may(cl_mem memory, enum opcode op);

/* image.c. Host memory that holds a region of an image, with the given pitches or packed. */
cl_int image_host_box(cl_mem image, const void *start, const size_t *region, size_t row_pitch,
                      size_t slice_pitch, struct host_box *box);

size_t image_slice_pitch(cl_mem image);

/* mapping.c */
void free_mappings(cl_mem memory);
cl_uint mapping_count(cl_mem memory);
