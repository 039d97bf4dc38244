/* The table from the shim's ids to the driver's objects. */
#pragma once

#include "proxy/executor/core/state.h"

void *object_find(const struct executor *executor, uint64_t id, enum kind kind);
/* A zeroed object that is not in the table yet, or NULL. It holds a reference to `parent`. */
void *object_new(enum kind kind, size_t size, void *parent,
                 void (*destroy)(struct executor *, struct object *));
/* Enters the object under `id` if `status` is success, and otherwise destroys it. */
cl_int object_add(struct executor *executor, void *object, uint64_t id, cl_int status);
void object_unref(struct executor *executor, struct object *object);
void release_all_objects(struct executor *executor);
