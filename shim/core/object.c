#include "shim/core/object.h"

/* An app that is at its limit can still wait for its commands, and read its results. */
#define SPARE_EVENTS 65536

void *object_new(enum kind kind, size_t size, void *parent, void (*destroy)(struct object *))
{
    bool of_command = kind == KIND_EVENT && ((struct object *)parent)->kind == KIND_QUEUE;
    size_t limit = MAX_OBJECTS + (of_command ? SPARE_EVENTS : 0);
    struct object *object = app.handles.count < limit ? calloc(1, size) : NULL;
    if (!object || !map_put(&app.handles, (uintptr_t)object, object)) {
        free(object);
        return NULL;
    }
    *object = (struct object){
        .dispatch = &dispatch_table,
        .kind = kind,
        .references = 1,
        .id = new_id(),
        .parent = parent ? object_ref(parent) : NULL,
        .destroy = destroy,
    };
    return object;
}

void object_unref(void *pointer)
{
    struct object *object = pointer;
    while (object && !--object->references) {
        struct object *parent = object->parent;
        if (object->destroy)
            object->destroy(object);
        /* A destructor may put its object's end off, by having something else refer to it. */
        if (object->references)
            return;
        map_remove(&app.handles, (uintptr_t)object);
        if (object->record) {
            map_remove(&app.by_id, object->id);
            record_free(object->record);
        }
        free(object);
        object = parent;
    }
}

void *object_hand_over(void *object, cl_int status, cl_int *errcode)
{
    if (status) {
        object_unref(object);
        return fail(errcode, status);
    }
    ((struct object *)object)->app_references = 1;
    return succeed(errcode, object);
}

cl_int object_error(enum kind kind)
{
    static const cl_int errors[] = {
        [KIND_DEVICE] = CL_INVALID_DEVICE,       [KIND_CONTEXT] = CL_INVALID_CONTEXT,
        [KIND_QUEUE] = CL_INVALID_COMMAND_QUEUE, [KIND_MEMORY] = CL_INVALID_MEM_OBJECT,
        [KIND_SAMPLER] = CL_INVALID_SAMPLER,     [KIND_PROGRAM] = CL_INVALID_PROGRAM,
        [KIND_KERNEL] = CL_INVALID_KERNEL,       [KIND_EVENT] = CL_INVALID_EVENT,
        [KIND_BUILD] = CL_INVALID_PROGRAM,
    };
    return errors[kind];
}

/* An object that the app has let go of can come back to it, through a query on a child. */
cl_int object_retain(void *handle, enum kind kind)
{
    struct object *object = handle;
    if (!object_is(handle, kind))
        return object_error(kind);
    if (!object->app_references++)
        object->references++;
    return CL_SUCCESS;
}

cl_int object_release(struct call *call, void *handle, enum kind kind)
{
    struct object *object = handle;
    if (!object_is(handle, kind) || !object->app_references)
        return object_error(kind);
    if (!--object->app_references) {
        app.release_callbacks = &call->callbacks;
        object_unref(object);
        app.release_callbacks = NULL;
    }
    return CL_SUCCESS;
}

cl_int info_references(struct info info, const struct object *object)
{
    return info_value(info, cl_uint, MAX(object->app_references, 1));
}

struct record *record_new(uint64_t id, const struct message *message)
{
    AUTO_BUFFER(packet);
    struct record *record =
        packet_encode(&packet, message, NULL) ? malloc(sizeof(*record) + packet.size) : NULL;
    if (!record) {
        buffer_add_word(&app.released, id);
        return NULL;
    }
    *record = (struct record){.id = id,
                              .serial = ++app.last_serial,
                              .is_replayed = is_replayed(message->op),
                              .size = packet.size};
    memcpy(record->packet, packet.data, packet.size);
    list_append(&app.records, &record->node);
    return record;
}

void record_free(struct record *record)
{
    buffer_add_word(&app.released, record->id);
    if (app.retention.mark && (!record->is_replayed || record->id <= app.retention.last_id)) {
        record->retired = app.retention.mark;
        app.retention.size += sizeof(*record) + record->size;
        return;
    }
    list_remove(&app.records, &record->node);
    free(record);
}

void records_trim(uint64_t mark)
{
    if (!app.retention.size)
        return;
    list_for_each_safe (struct record, record, &app.records) {
        if (!record->retired || record->retired >= mark)
            continue;
        app.retention.size -= sizeof(*record) + record->size;
        list_remove(&app.records, &record->node);
        free(record);
    }
}

cl_int object_record(struct object *object, const struct message *message)
{
    object->record = record_new(object->id, message);
    return object->record && map_put(&app.by_id, object->id, object) ? CL_SUCCESS
                                                                     : CL_OUT_OF_HOST_MEMORY;
}

size_t properties_length(const void *properties)
{
    const uint64_t *words = properties;
    size_t length = 0;
    while (words && words[length])
        length += 2;
    return words ? length + 1 : 0;
}
