/* The memory objects and samplers that commands name. */
#pragma once

#include "shim/core/object.h"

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

    /* For unchanged.c, in a root. */
    struct unchanged *unchanged;
    uint64_t writes;     /* commands that may have written it, once app.counts_writes is set */
    size_t mapped_bytes; /* that maps have received */
};

/* Visits each memory object and sampler that a command names, or NULL for one that is gone. */
void visit_operands(const struct message *message, void (*visit)(void *context, void *object),
                    void *context);
void note_writes(const struct message *message);
