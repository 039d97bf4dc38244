#include "proxy/executor/migration/freeze.h"

#include "crane/base/headroom.h"
#include "proxy/executor/cl/memory.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/cl/vendor.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"

#define PATIENCE (10 * SECOND)

struct freeze {
    const struct client *client;
    struct prepare_freeze_fields wanted;
    bool is_taken;
    uint64_t version;    /* when it was taken */
    struct map memories; /* by the allocation's id. Each holds a reference */
    struct map reserved; /* copies that have yet to be filled, likewise */
    uint64_t on_device;  /* bytes of copies */
    int64_t read_at;
};

static void release_all(struct executor *executor, struct map *memories)
{
    struct object *object;
    for (size_t cursor = 0; (object = map_next(memories, &cursor));)
        object_unref(executor, object);
    map_free(memories);
}

void freeze_drop(struct executor *executor, const struct client *client)
{
    struct freeze *freeze = executor->freeze;
    if (!freeze || (client && client != freeze->client))
        return;
    executor->freeze = NULL;
    release_all(executor, &freeze->memories);
    release_all(executor, &freeze->reserved);
    free(freeze);
    pthread_cond_broadcast(&executor->thawed);
}

static struct memory *take_reserved(struct freeze *freeze, uint64_t id)
{
    struct memory *copy = map_get(&freeze->reserved, id);
    map_remove(&freeze->reserved, id);
    return copy;
}

struct memory *freeze_find(const struct client *client, uint64_t id)
{
    struct freeze *freeze = client->executor->freeze;
    if (!freeze || (freeze->client != client && !client->is_worker))
        return NULL;
    freeze->read_at = now();
    return map_get(&freeze->memories, id);
}

struct job *run_prepare_freeze(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    if (client->owns)
        return reply(client, message, CL_INVALID_OPERATION);
    freeze_drop(executor, NULL);
    client->reads_frozen = true;
    if (!(executor->freeze = malloc(sizeof(*executor->freeze))))
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);
    *executor->freeze = (struct freeze){client, message->prepare_freeze};
    return reply(client, message, CL_SUCCESS);
}

/* The shim has quiesced the queues. */
struct job *run_freeze(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    struct freeze *freeze = executor->freeze;
    if (!client->owns || !freeze || freeze->is_taken)
        return reply(client, message, CL_INVALID_OPERATION);
    freeze->is_taken = true;
    freeze->version = executor->version;
    freeze->read_at = now();
    AUTO_BUFFER(ids);
    list_for_each (struct memory, memory, &executor->memories) {
        uint64_t id = memory->object.id;
        memory->context->settled = executor->version;
        if (memory->root != memory || object_find(executor, id, KIND_MEMORY) != memory ||
            (memory_version(memory) <= freeze->wanted.version && id <= freeze->wanted.last_id))
            continue;
        buffer_add_word(&ids, id);
        if (ids.failed || !map_put(&freeze->memories, id, memory)) {
            freeze_drop(executor, NULL);
            return reply(client, message, CL_OUT_OF_HOST_MEMORY);
        }
        memory->object.references++;
    }
    send_reply(client, message->tag,
               (struct reply_fields){CL_SUCCESS, executor->version, buffer_bytes(&ids)});
    return NULL;
}

struct job *run_thaw(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    for (size_t i = 0; i < word_count(message->thaw.ids); i++) {
        uint64_t id = word_at(message->thaw.ids, i);
        struct memory *memory = freeze_find(client, id);
        if (!memory)
            return reply(client, message, CL_INVALID_MEM_OBJECT);
        map_remove(&executor->freeze->memories, id);
        object_unref(executor, &memory->object);
        object_unref(executor, (struct object *)take_reserved(executor->freeze, id));
        pthread_cond_broadcast(&executor->thawed);
    }
    return reply(client, message, CL_SUCCESS);
}

static void destroy_copy(struct executor *executor, struct object *object)
{
    (void)executor;
    struct memory *copy = (struct memory *)object;
    if (copy->guard)
        CL(clReleaseEvent, copy->guard);
    memory_release_handle(copy);
}

static cl_int fill_copy(const struct memory *copy, const struct memory *original)
{
    cl_command_queue queue = original->context->own_queue;
    cl_event done;
    cl_int status = original->type == CL_MEM_OBJECT_BUFFER
                        ? CL(clEnqueueCopyBuffer, queue, original->handle, copy->handle, 0, 0,
                             original->size, 0, NULL, &done)
                        : CL(clEnqueueCopyImageToBuffer, queue, original->handle, copy->handle,
                             (size_t[3]){0}, original->extent, 0, 0, NULL, &done);
    if (status)
        return status;
    status = await_result(done);
    CL(clReleaseEvent, done);
    return status;
}

/* A driver may allocate only at a buffer's first use, and a CPU's at each page's. */
static cl_int touch_copy(const struct memory *copy, const struct memory *original)
{
    static const cl_ulong16 zeros;
    cl_int status = CL_SUCCESS;
    size_t end = copy->size - copy->size % sizeof(zeros);
    for (size_t at = 0; at < end && !status; at += MAX_FETCH) {
        struct buffer events = {0};
        status = CL(clEnqueueFillBuffer, original->context->own_queue, copy->handle, &zeros,
                    sizeof(zeros), at, MIN(end - at, MAX_FETCH), 0, NULL, add_event(&events));
        cl_int ran = await_results(&events);
        status = status ? status : ran;
    }
    return status;
}

typedef cl_int fill_fn(const struct memory *copy, const struct memory *original);

/* Takes the copy, and frees it if that fails. Drops the lock. */
static struct memory *fill_or_free(struct executor *executor, struct memory *copy,
                                   const struct memory *original, fill_fn *fill)
{
    bool is_small = copy->size <= CHUNK_SIZE;
    if (is_small && !copy->handle)
        memory_create_handle(copy, 0, NULL);
    executor_step_out(executor);
    bool is_made = (copy->handle || (!is_small && !memory_create_handle(copy, 0, NULL))) &&
                   !fill(copy, original);
    executor_step_in(executor);
    if (is_made)
        return copy;
    object_unref(executor, &copy->object);
    return NULL;
}

/* Always a buffer, since a visitor sees an image as its packed pixels. */
static struct memory *make_copy(struct executor *executor, struct memory *original,
                                cl_mem_flags place, fill_fn *fill)
{
    struct memory *copy = object_new(KIND_MEMORY, sizeof(*copy), original->context, destroy_copy);
    if (!copy)
        return NULL;
    copy->context = original->context;
    copy->root = copy;
    copy->type = CL_MEM_OBJECT_BUFFER;
    copy->flags = CL_MEM_READ_WRITE | place | (original->flags & UNRESTRICTED_SIZE_FLAG);
    copy->size = copy->extent[0] = original->size;
    copy->pixel_size = copy->extent[1] = copy->extent[2] = 1;
    return fill_or_free(executor, copy, original, fill);
}

static uint64_t spare_on_device(const struct executor *executor, const struct context *context)
{
    uint64_t room = memory_room(executor);
    room = MIN(room, context->device->memory);
    return room - MIN(room, executor->device_bytes);
}

static bool is_frozen(const struct executor *executor, const struct memory *memory)
{
    return executor->freeze && map_get(&executor->freeze->memories, memory->object.id) == memory;
}

/* Half of what the app has not taken is left to it, and to the device's other users. */
static struct memory *copy_somewhere(struct executor *executor, struct memory *original,
                                     fill_fn *fill)
{
    struct memory *copy = NULL;
    size_t size = original->size;
    bool shared = original->context->shares_host_memory;
    if (!shared &&
        executor->freeze->on_device + size <= spare_on_device(executor, original->context) / 2) {
        executor->freeze->on_device += size;
        copy = make_copy(executor, original, 0, fill);
    }
    if (copy || !executor->freeze || size > executor->freeze->wanted.host_room || !can_spare(size))
        return copy;
    executor->freeze->wanted.host_room -= size;
    return make_copy(executor, original, shared ? 0 : CL_MEM_ALLOC_HOST_PTR, fill);
}

/* It only saves time later, so a failure is no error. */
struct job *run_reserve_copy(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    uint64_t id = message->reserve_copy.memory;
    struct memory *original = object_find(executor, id, KIND_MEMORY);
    if (!original || !executor->freeze || executor->freeze->client != client)
        return reply(client, message, CL_SUCCESS);
    original->object.references++;
    struct memory *copy = copy_somewhere(executor, original, touch_copy);
    struct freeze *freeze = executor->freeze;
    if (copy && (!freeze || freeze->client != client || map_get(&freeze->reserved, id) ||
                 !map_put(&freeze->reserved, id, copy)))
        object_unref(executor, &copy->object);
    object_unref(executor, &original->object);
    return reply(client, message, CL_SUCCESS);
}

static void await_thaw(struct executor *executor)
{
    int64_t left = executor->freeze->read_at + PATIENCE - now();
    if (left <= 0) {
        freeze_drop(executor, NULL);
        return;
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    executor->jobs++;
    pthread_cond_timedwait(&executor->thawed, &executor->lock, &deadline);
    executor->jobs--;
}

static void preserve(struct executor *executor, uint64_t id)
{
    struct memory *written = object_find(executor, id, KIND_MEMORY);
    if (!written || !is_frozen(executor, written->root))
        return;
    struct memory *original = written->root;
    original->object.references++;
    struct memory *copy = take_reserved(executor->freeze, original->object.id);
    copy = copy ? fill_or_free(executor, copy, original, fill_copy)
                : copy_somewhere(executor, original, fill_copy);
    if (copy && is_frozen(executor, original) &&
        map_put(&executor->freeze->memories, original->object.id, copy))
        original->object.references--;
    else
        object_unref(executor, (struct object *)copy);
    while (is_frozen(executor, original))
        await_thaw(executor);
    object_unref(executor, &original->object);
}

/* Only the first launch has anything to do. The list may change while the lock is dropped. */
static void preserve_svm(struct executor *executor, uint64_t function_id)
{
    const struct function *function = object_find(executor, function_id, KIND_FUNCTION);
    if (!function || !executor->freeze->is_taken ||
        function->build->context->launched > executor->freeze->version)
        return;
    AUTO_BUFFER(ids);
    list_for_each (struct svm, svm, &function->build->context->svm)
        buffer_add_word(&ids, svm->memory->object.id);
    if (ids.failed)
        freeze_drop(executor, NULL);
    for (size_t i = 0; i < word_count(buffer_bytes(&ids)); i++)
        preserve(executor, word_at(buffer_bytes(&ids), i));
}

/* The copies, and what the app has freed, must not be why its allocation fails. */
static void make_room(struct executor *executor, uint64_t context_id, uint64_t size)
{
    for (struct context *context;
         executor->freeze && (context = object_find(executor, context_id, KIND_CONTEXT)) &&
         size + executor->freeze->on_device > spare_on_device(executor, context);) {
        release_all(executor, &executor->freeze->reserved);
        if (!executor->freeze->memories.count)
            return;
        await_thaw(executor);
    }
}

void freeze_preserve(struct executor *executor, const struct message *message)
{
    const struct create_image_fields *image = &message->create_image;
    switch (message->op) {
    case OP_LAUNCH:
        preserve_svm(executor, message->launch.function);
        for (size_t i = 0; i < argument_count(message->launch.arguments); i++) {
            struct argument_words argument = argument_at(message->launch.arguments, i);
            if (argument.kind == ARGUMENT_MEMORY)
                preserve(executor, argument.value);
        }
        break;
    case OP_PLACE_MEMORY:
        for (size_t i = 0; i < word_count(message->place_memory.memories); i++)
            preserve(executor, word_at(message->place_memory.memories, i));
        break;
    case OP_WRITE:
        preserve(executor, message->write.memory);
        break;
    case OP_COPY:
        preserve(executor, message->copy.target);
        break;
    case OP_FILL:
        preserve(executor, message->fill.memory);
        break;
    case OP_CREATE_BUFFER:
        make_room(executor, message->create_buffer.context, message->create_buffer.size);
        break;
    case OP_CREATE_IMAGE:
        make_room(executor, image->context,
                  image->extent[0] * image->extent[1] * image->extent[2] * image->pixel_size);
        break;
    default:
        break;
    }
}
