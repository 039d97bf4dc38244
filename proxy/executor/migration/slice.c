#include "proxy/executor/migration/slice.h"

#include "crane/base/headroom.h"
#include "proxy/executor/cl/box.h"
#include "proxy/executor/cl/event.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"
#include "proxy/executor/migration/bundle.h"
#include "proxy/executor/migration/freeze.h"

static void wait_slice(struct job *job)
{
    struct slice *slice = (struct slice *)job;
    cl_int unloaded = unload_reads(&slice->pinned), ran = await_results(&slice->events);
    cl_int status =
        slice->done ? await_event(slice->done) : finish_queue(slice->memory->context, slice->queue);
    job->status = job->status ? job->status : unloaded ? unloaded : ran ? ran : status;
    if (!job->status && slice->digest)
        slice->digest(slice);
}

static void inspect_fetched(struct slice *slice)
{
    struct executor *executor = slice->job.client->executor;
    const struct fetch_fields *fields = &slice->fetch;
    if (fields->searches) {
        slice->value = svm_search(executor, fields->searches, buffer_bytes(&slice->result));
        slice->result.size = 0;
    } else {
        svm_inspect_runs(executor, WHOSE_DEVICE, fields->runs, fields->into ?: slice->result.data);
    }
}

static void end_slice(struct job *job)
{
    struct slice *slice = (struct slice *)job;
    struct memory *memory = slice->memory;
    if (!job->status) {
        memory->context->settled = MAX(memory->context->settled, slice->settles);
        inspect_fetched(slice);
    }
    if (slice->done) {
        if (*slice->guard == slice->done) {
            CL(clReleaseEvent, *slice->guard);
            *slice->guard = NULL;
        }
        CL(clReleaseEvent, slice->done);
    }
    struct bytes result = job->status ? (struct bytes){0} : buffer_bytes(&slice->result);
    if (job->tag)
        send_reply(job->client, job->tag, (struct reply_fields){job->status, slice->value, result});
    free(slice->argument);
    buffer_free(&slice->input);
    buffer_free(&slice->result);
    buffer_free(&slice->staging);
    staging_free(&slice->pinned);
}

cl_int slice_follow_writers(struct slice *slice, const struct memory *memory)
{
    struct executor *executor = slice->job.client->executor;
    struct context *context = slice->memory->context;
    if (slice->settles || (memory_version(memory) <= context->settled && !context->orders_on_host))
        return CL_SUCCESS;
    slice->settles = executor->version;
    list_for_each (struct queue, queue, &executor->queues) {
        if (queue->context != context || queue->version <= context->settled)
            continue;
        cl_event marker;
        cl_int status = CL(clEnqueueMarkerWithWaitList, queue->handle, 0, NULL, &marker);
        if (status)
            return status;
        CL(clFlush, queue->handle);
        if (context->orders_on_host)
            await_event(marker);
        status = CL(clEnqueueBarrierWithWaitList, slice->queue, 1, &marker, NULL);
        CL(clReleaseEvent, marker);
        if (status)
            return status;
    }
    return CL_SUCCESS;
}

struct memory *slice_find(const struct client *client, uint64_t id)
{
    struct memory *memory = client->reads_frozen ? freeze_find(client, id)
                                                 : object_find(client->executor, id, KIND_MEMORY);
    return memory && memory->root == memory ? memory : NULL;
}

struct slice *slice_begin(struct client *client, const struct message *message, uint64_t id)
{
    struct memory *memory = slice_find(client, id);
    /* Pinning drops the lock. A frozen allocation may meanwhile be copied, and then written. */
    if (memory) {
        struct context *context = memory->context;
        context->object.references++;
        pinned_reserve(client->executor, context, MAX_FETCH);
        object_unref(client->executor, &context->object);
        memory = slice_find(client, id);
    }
    if (!memory)
        return (void *)reply(client, message, CL_INVALID_MEM_OBJECT);
    struct slice *slice = job_new(client, message, sizeof(*slice), memory, wait_slice, end_slice);
    if (slice) {
        slice->memory = memory;
        slice->guard = memory->svm ? &memory->context->common_guard : &memory->guard;
        slice->queue = memory->context->own_queue;
        slice->job.status = slice_follow_writers(slice, memory);
    }
    return slice;
}

struct job *slice_submit(struct slice *slice, cl_int status)
{
    struct memory *memory = slice->memory;
    cl_int marked = CL(clEnqueueMarkerWithWaitList, slice->queue, 0, NULL, &slice->done);
    if (!slice->job.status)
        slice->job.status = status ? status : marked;
    CL(clFlush, slice->queue);
    if (!marked && memory->context->orders_on_host) {
        await_event(slice->done);
    } else if (!marked) {
        if (*slice->guard)
            CL(clReleaseEvent, *slice->guard);
        CL(clRetainEvent, slice->done);
        *slice->guard = slice->done;
    }
    return &slice->job;
}

size_t image_box(const struct memory *image, size_t offset, size_t size, size_t *origin,
                 size_t *region)
{
    return first_box(image->extent, image->pixel_size, offset, size, origin, region);
}

/* SIZE_MAX if any run is bad. */
static size_t total_size(const struct memory *memory, struct bytes runs)
{
    size_t total = 0;
    for (size_t i = 0; i + 1 < word_count(runs); i += 2) {
        size_t offset = word_at(runs, i), size = word_at(runs, i + 1);
        if (offset > memory->size || size > memory->size - offset || size > MAX_FETCH - total ||
            offset % memory->pixel_size || size % memory->pixel_size)
            return SIZE_MAX;
        total += size;
    }
    return total;
}

/* Where the driver finds or leaves some bytes, and the event that it is asked for. */
struct place {
    void *data;
    cl_event *done;
};

/* With no pinned memory to be had, that is where they are. */
static struct place find_place(struct context *context, struct staging *pinned, void *host,
                               size_t size, bool writing)
{
    struct part *part = pinned ? staging_add_pinned(pinned, context, size) : NULL;
    if (!part)
        return (struct place){host, NULL};
    /* The bus carries the part before while this one is copied. */
    if (part->node.previous)
        CL(clFlush, context->own_queue);
    if (writing)
        memcpy(part->data, host, size);
    else
        part->home = host;
    return (struct place){part->data, &part->done};
}

#define TRANSFER(kind, context, handle, place, ...)                                                \
    (writing ? CL(clEnqueueWrite##kind, (context)->own_queue, handle, CL_FALSE, __VA_ARGS__,       \
                  (place).data, 0, NULL, (place).done)                                             \
             : CL(clEnqueueRead##kind, (context)->own_queue, handle, CL_FALSE, __VA_ARGS__,        \
                  (place).data, 0, NULL, (place).done))

cl_int enqueue_runs(const struct memory *memory, struct staging *pinned, struct bytes runs,
                    char *host, bool writing)
{
    struct context *context = memory->context;
    bool is_image = memory->type != CL_MEM_OBJECT_BUFFER;
    cl_int status = CL_SUCCESS;
    for (size_t i = 0; i + 1 < word_count(runs); i += 2) {
        size_t offset = word_at(runs, i), end = offset + word_at(runs, i + 1);
        while (offset < end && !status) {
            size_t size = MIN(end - offset, context->discrete ? PART_SIZE : SIZE_MAX);
            size_t origin[3], region[3];
            if (is_image)
                size = image_box(memory, offset, size, origin, region);
            struct place place = find_place(context, pinned, host, size, writing);
            status = is_image
                         ? TRANSFER(Image, context, memory->handle, place, origin, region, 0, 0)
                         : TRANSFER(Buffer, context, memory->handle, place, offset, size);
            offset += size;
            host += size;
        }
    }
    return status;
}

cl_int enqueue_bytes(struct slice *slice, cl_mem buffer, size_t size, void *host, bool writing)
{
    struct context *context = slice->memory->context;
    cl_int status = CL_SUCCESS;
    for (size_t offset = 0; offset < size && !status; offset += PART_SIZE) {
        size_t step = MIN(size - offset, PART_SIZE);
        struct place place =
            find_place(context, &slice->pinned, (char *)host + offset, step, writing);
        status = TRANSFER(Buffer, context, buffer, place, offset, step);
    }
    return status;
}

cl_int unload_reads(const struct staging *pinned)
{
    list_for_each (struct part, part, &pinned->parts) {
        cl_int status = part->done ? await_result(part->done) : CL_SUCCESS;
        if (status)
            return status;
        if (part->done && part->home)
            memcpy(part->home, part->data, part->size);
    }
    return CL_SUCCESS;
}

char *slice_target(struct slice *slice, const struct fetch_fields *fields, size_t size)
{
    slice->fetch = *fields;
    if (fields->into)
        return fields->into;
    /* The reply is a second copy. */
    if (!can_spare(2 * size) || !buffer_reserve(&slice->result, size + 1))
        return NULL;
    slice->result.size = size;
    return slice->result.data;
}

struct job *run_fetch(struct client *client, const struct message *message)
{
    if (message->fetch.memory == BUNDLE)
        return bundle_fetch(client, message);
    struct slice *slice = slice_begin(client, message, message->fetch.memory);
    if (!slice)
        return NULL;
    size_t size = total_size(slice->memory, message->fetch.runs);
    if (size == SIZE_MAX)
        return slice_submit(slice, CL_INVALID_VALUE);
    char *host = slice_target(slice, &message->fetch, size);
    return slice_submit(
        slice, host ? enqueue_runs(slice->memory, &slice->pinned, message->fetch.runs, host, false)
                    : CL_OUT_OF_HOST_MEMORY);
}

/* The bytes are borrowed: a visitor's next message is not read until this job has ended. */
struct job *run_store(struct client *client, const struct message *message)
{
    const struct store_fields *fields = &message->store;
    if (client->executor->adopted && !client->executor->spilled)
        return reply(client, message, CL_INVALID_OPERATION);
    if (fields->memory == BUNDLE)
        return bundle_store(client, message);
    struct slice *slice = slice_begin(client, message, fields->memory);
    if (!slice)
        return NULL;
    if (total_size(slice->memory, fields->runs) != fields->bytes.size)
        return slice_submit(slice, CL_INVALID_VALUE);
    svm_inspect_runs(client->executor, WHOSE_APP, fields->runs, fields->bytes.data);
    return slice_submit(slice, enqueue_runs(slice->memory, &slice->pinned, fields->runs,
                                            (char *)fields->bytes.data, true));
}

static cl_int clear(struct slice *slice, size_t offset, size_t size)
{
    static const cl_ulong16 zeros;
    const struct memory *memory = slice->memory;
    if (offset > memory->size || size > memory->size - offset || offset % CHUNK_SIZE ||
        size % memory->pixel_size)
        return CL_INVALID_VALUE;

    /* A fill takes whole patterns, and in an image a colour, which need not be stored as zeros. */
    size_t end = offset + size;
    size_t filled = memory->type == CL_MEM_OBJECT_BUFFER ? size - size % sizeof(zeros) : 0;
    cl_int status = filled ? CL(clEnqueueFillBuffer, slice->queue, memory->handle, &zeros,
                                sizeof(zeros), offset, filled, 0, NULL, add_event(&slice->events))
                           : CL_SUCCESS;
    size_t step = MIN(size - filled, PART_SIZE);
    if (!step)
        return status;
    struct part *blank = staging_add(&slice->pinned, memory->context, step);
    if (!blank)
        return CL_OUT_OF_HOST_MEMORY;
    memset(blank->data, 0, step);
    for (offset += filled; offset < end && !status; offset += step) {
        size_t run[] = {offset, MIN(step, end - offset)};
        status = enqueue_runs(memory, NULL, BYTES_OF(run), blank->data, true);
    }
    return status;
}

/*
 * A protected app's new memory is cleared, so that a replay reads the same from it. No command may
 * get ahead of that. If a lazy allocation fails, the app hears of it at its own first use.
 */
static struct job *clear_for_app(struct client *client, const struct message *message)
{
    const struct clear_fields *fields = &message->clear;
    if (!object_find(client->executor, fields->memory, KIND_MEMORY))
        return NULL;
    struct slice *slice = slice_begin(client, message, fields->memory);
    return slice ? job_run(slice_submit(slice, clear(slice, fields->offset, fields->size))) : NULL;
}

/* Zero chunks need not be sent then, and a lazy allocation fails now and not after the move. */
struct job *run_clear(struct client *client, const struct message *message)
{
    const struct clear_fields *fields = &message->clear;
    if (client->owns)
        return clear_for_app(client, message);
    if (client->executor->adopted && !client->executor->spilled)
        return reply(client, message, CL_INVALID_OPERATION);
    struct slice *slice = slice_begin(client, message, fields->memory);
    return slice ? slice_submit(slice, clear(slice, fields->offset, fields->size)) : NULL;
}

/*
 * Pairs of words: a root allocation's id and its version. A slice that begins later sees all that
 * this version stands for, so an allocation whose version has not changed since is clean.
 */
struct job *run_versions(struct client *client, const struct message *message)
{
    AUTO_BUFFER(pairs);
    list_for_each (struct memory, memory, &client->executor->memories) {
        if (memory->root == memory) {
            buffer_add_word(&pairs, memory->object.id);
            buffer_add_word(&pairs, memory_version(memory));
        }
    }
    send_reply(client, message->tag,
               (struct reply_fields){pairs.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS,
                                     .text = buffer_bytes(&pairs)});
    return NULL;
}

struct job *run_headroom(struct client *client, const struct message *message)
{
    bool enough = has_headroom((struct headroom){.bytes = message->headroom.size});
    return reply(client, message, enough ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY);
}

/* A queue's first command may start threads or load code. That should not fall in the pause. */
struct job *run_settle(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    return reply(client, message,
                 executor->adopted ? CL_INVALID_OPERATION : exercise_queues(executor));
}
