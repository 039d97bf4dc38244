/* Buffers and images. Their contents are the executor's; their flags and mappings are the shim's.
 */
#pragma once

#include "shim/cl/context.h"
#include "shim/queue/command.h"
#include "shim/queue/operand.h"

static inline bool is_image(cl_mem memory)
{
    return memory->type != CL_MEM_OBJECT_BUFFER;
}

/* Checks flags and a host pointer, and adds what a view inherits from `parent`, which may be NULL.
 */
cl_int check_memory_flags(cl_mem_flags *flags, const void *host, cl_mem parent);
cl_mem memory_new(cl_context context, cl_mem parent, cl_mem_flags flags, size_t size, void *host);
/* A buffer that the app does not see. */
cl_mem own_buffer_new(cl_context context, size_t size, cl_int *status);
/* Whether the app holds more than its host allows. */
bool is_over_memory_limit(void);
/* Gives a new allocation its first contents. */
cl_int memory_initialise(cl_mem memory, const struct host_box *contents);
/* Apps do read what they never wrote, and a replay must find the same there. */
cl_int memory_leave_undefined(cl_mem memory);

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
