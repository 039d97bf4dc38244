/*
 * Wait once, then stream. A call's signature is a hash of all that the driver's validation of it
 * may turn on, given the shim's own checks. Zero is a signature that is never known.
 */
#pragma once

#include "shim/core/object.h"

static inline bool is_validated(uint64_t signature)
{
    return map_get(&app.validated, signature);
}

void note_validated(uint64_t signature);
cl_int stream_or_ask(struct message *message, uint64_t signature);
/* Has the executor make the object, waits for its validation, and records it. */
cl_int object_create(struct object *object, struct message *message);

/* For the end of a blocking call. A streamed call's failure, if there has been one since this was
 * last asked. */
cl_int take_late_error(void);
