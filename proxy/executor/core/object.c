#include "proxy/executor/core/object.h"

#include "proxy/executor/core/client.h"
#include "proxy/executor/core/state.h"

void *object_find(const struct executor *executor, uint64_t id, enum kind kind)
{
    struct object *object = map_get(&executor->objects, id);
    return object && object->kind == kind ? object : NULL;
}

void *object_new(enum kind kind, size_t size, void *parent,
                 void (*destroy)(struct executor *, struct object *))
{
    struct object *object = calloc(1, size);
    if (!object)
        return NULL;
    *object = (struct object){.kind = kind, .references = 1, .parent = parent, .destroy = destroy};
    if (parent)
        object->parent->references++;
    return object;
}

cl_int object_add(struct executor *executor, void *pointer, uint64_t id, cl_int status)
{
    struct object *object = pointer;
    if (!status && (!id || map_get(&executor->objects, id)))
        status = CL_INVALID_VALUE;
    if (!status &&
        (executor->objects.count >= MAX_OBJECTS || !map_put(&executor->objects, id, object)))
        status = CL_OUT_OF_HOST_MEMORY;
    if (status)
        object_unref(executor, object);
    else
        object->id = id;
    return status;
}

void object_unref(struct executor *executor, struct object *object)
{
    while (object && !--object->references) {
        struct object *parent = object->parent;
        executor->forget(executor, object);
        object->destroy(executor, object);
        free(object);
        object = parent;
    }
}

void release_all_objects(struct executor *executor)
{
    struct object *object;
    for (size_t cursor = 0; (object = map_next(&executor->objects, &cursor));)
        object_unref(executor, object);
    map_free(&executor->objects);
}

struct job *run_release(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    for (size_t i = 0; i < word_count(message->release.ids); i++) {
        uint64_t id = word_at(message->release.ids, i);
        struct object *object = map_get(&executor->objects, id);
        map_remove(object ? &executor->objects : &executor->failures, id);
        object_unref(executor, object);
    }
    return reply(client, message, CL_SUCCESS);
}
