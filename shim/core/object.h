/* Handles, their two reference counts, and the records from which a migrator makes them again. */
#pragma once

#include "shim/core/call.h"

enum kind {
    KIND_DEVICE,
    KIND_CONTEXT,
    KIND_QUEUE,
    KIND_MEMORY,
    KIND_SAMPLER,
    KIND_PROGRAM,
    KIND_KERNEL,
    KIND_EVENT,
    KIND_BUILD, /* never seen by the app */
};

/* Whether a replay makes such objects. The migrator makes programs, which it has to check. */
static inline bool is_replayed(enum opcode op)
{
    return op == OP_CREATE_BUFFER || op == OP_CREATE_SUB_BUFFER || op == OP_CREATE_IMAGE ||
           op == OP_CREATE_QUEUE || op == OP_CREATE_SAMPLER;
}

/* The encoded message that made something. Records never change, and are listed oldest first. */
struct record {
    struct node node;
    uint64_t id, serial;
    uint64_t used;    /* for a usage: the number of its latest launch */
    uint64_t retired; /* the latest mark when its object was freed, or zero */
    bool is_replayed; /* a replay of the journal makes it, unless the restore point has it */
    size_t size;
    char packet[];
};

struct object {
    const cl_icd_dispatch *dispatch; /* where an ICD loader expects it */
    enum kind kind;
    cl_uint app_references;
    unsigned references; /* the shim's own, and one for all of the app's */
    uint64_t id;
    struct object *parent; /* kept alive by this one */
    struct record *record;
    void (*destroy)(struct object *object);
};

extern const cl_icd_dispatch dispatch_table;

/* Zeroed, with one reference, which is the shim's. NULL when out of memory. */
void *object_new(enum kind kind, size_t size, void *parent, void (*destroy)(struct object *));
void object_unref(void *object);

static inline void *object_ref(void *object)
{
    ((struct object *)object)->references++;
    return object;
}

/* Turns the caller's reference into the app's first. If `status` is an error, drops it. */
void *object_hand_over(void *object, cl_int status, cl_int *errcode);

/* Never follows the pointer, so it is safe on a stale handle, or on a value that is none. */
static inline bool object_is(const void *handle, enum kind kind)
{
    const struct object *object = map_get(&app.handles, (uintptr_t)handle);
    return object && object->kind == kind;
}

cl_int object_error(enum kind kind);
cl_int object_retain(void *handle, enum kind kind);
cl_int object_release(struct call *call, void *handle, enum kind kind);
cl_int info_references(struct info info, const struct object *object);

/* Keeps `message` as the record of `id`. NULL when out of memory. */
struct record *record_new(uint64_t id, const struct message *message);
/* Also tells the executor, soon. */
void record_free(struct record *record);
/* Frees those that were retired before this mark. */
void records_trim(uint64_t mark);
/* The executor has made the object from `message`. */
cl_int object_record(struct object *object, const struct message *message);

/* The length of a list of pairs, with its terminating zero. */
size_t properties_length(const void *properties);

/* A buffer of pointers, each with a reference. Out of memory, it fails and takes none. */
static inline void objects_keep(struct buffer *objects, void *object)
{
    if (buffer_reserve(objects, sizeof(uint64_t)))
        buffer_add_word(objects, (uintptr_t)object_ref(object));
}

static inline void objects_free(struct buffer *objects)
{
    for (size_t i = 0; i < objects->size / sizeof(void *); i++)
        object_unref(((void **)objects->data)[i]);
    buffer_free(objects);
}

#define AUTO_OBJECTS(name) __attribute__((cleanup(objects_free))) struct buffer name = {0}
