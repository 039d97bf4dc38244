/* The memory objects and samplers that commands name. */
#pragma once

#include "shim/core/object.h"

/* What SVM and USM have beyond a buffer. See allocation.h and coherence.h. */
struct allocation {
    struct address_range range;
    cl_mem memory;
    cl_uint type; /* USM's, or zero */
    cl_device_id device;
    cl_bitfield flags;
    bool is_accessible; /* its pages are, to the host */
    bool was_in_place;  /* a direct executor was given those very pages */
    uint64_t unmapped;  /* the last id that was given out by the end of the latest unmap */

    struct node node; /* on app.coherent */
    bool is_coherent;
    char *twin;
    cl_command_queue written_by; /* a reference, while the host's bytes may be stale */
    uint64_t pushed;             /* the id of the latest write's event */
};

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
    size_t open_mappings;          /* in a root: its own and its views' */
    struct allocation *allocation; /* in a root that is SVM or USM */

    /* For unchanged.c, in a root. */
    struct unchanged *unchanged;
    uint64_t writes;     /* commands that may have written it, once app.counts_writes is set */
    size_t mapped_bytes; /* that maps have received */
};

static inline struct allocation *allocation_at(const void *pointer)
{
    return (struct allocation *)address_set_find(&app.allocations, (uintptr_t)pointer);
}

/* A count that changes whenever a command may have written it. */
static inline uint64_t write_count(cl_mem root)
{
    return root->writes + app.upsets + (root->allocation ? app.launches : 0);
}

/* Visits each memory object and sampler that a command names, or NULL for one that is gone. */
void visit_operands(const struct message *message, void (*visit)(void *context, void *object),
                    void *context);
void note_writes(const struct message *message);
