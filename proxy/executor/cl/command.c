/* What all commands share, and those that need nothing from the host. */
#include "proxy/executor/cl/command.h"

#include "proxy/executor/cl/pending.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"

static cl_int resolve_waits(struct executor *executor, const struct queue *queue, struct bytes ids)
{
    buffer_clear(&executor->waits);
    for (size_t i = 0; i < word_count(ids); i++) {
        /* An event that is not known here has been reported already. */
        struct pending *pending = map_get(&executor->events, word_at(ids, i));
        /* One queue may wait for another's command only once that has been flushed. */
        if (pending && pending->queue != queue)
            CL(clFlush, pending->queue->handle);
        if (pending)
            buffer_add_word(&executor->waits, (uintptr_t)pending->event);
        else if (map_get(&executor->failures, word_at(ids, i)))
            return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    }
    return executor->waits.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
}

bool command_begin(struct command *command, struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    struct queue *queue = object_find(executor, message->queue, KIND_QUEUE);
    /* A sweep follows dependencies, so it must know of each command that adds one. */
    bool orders = message->waits.size || (message->op == OP_MARKER && message->marker.barrier);
    *command = (struct command){client, message, queue, queue ? queue->handle : NULL,
                                .needs_event = message->event || orders};
    cl_int status = !client->owns ? CL_INVALID_OPERATION
                    : queue || (message->op == OP_WRITE && !message->queue && !message->event)
                        ? resolve_waits(executor, queue, message->waits)
                        : CL_INVALID_COMMAND_QUEUE;
    if (status) {
        command_end(command, status);
        return false;
    }
    command_count(command);
    return true;
}

void command_count(struct command *command)
{
    uint64_t version = ++command->client->executor->version;
    if (command->queue)
        command->queue->version = version;
}

cl_int command_continue(struct command *command)
{
    struct executor *executor = command->client->executor;
    command_count(command);
    if (!command->event)
        return resolve_waits(executor, command->queue, command->message->waits);
    buffer_clear(&executor->waits);
    buffer_add_word(&executor->waits, (uintptr_t)command->event);
    return executor->waits.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
}

void command_writes(struct command *command, struct memory *memory)
{
    struct executor *executor = command->client->executor;
    memory->root->version = executor->version;
    if (memory->root->guard)
        buffer_add_word(&executor->waits, (uintptr_t)memory->root->guard);
    if (memory->context->common_guard && (memory->root->svm || memory->root->size <= CHUNK_SIZE))
        buffer_add_word(&executor->waits, (uintptr_t)memory->context->common_guard);
}

cl_int command_discard(struct command *command)
{
    cl_int status = CL_SUCCESS;
    if (command->event) {
        executor_step_out(command->client->executor);
        status = await_event(command->event);
        executor_step_in(command->client->executor);
        CL(clReleaseEvent, command->event);
    }
    if (command->first)
        CL(clReleaseEvent, command->first);
    command->event = command->first = NULL;
    staging_free(&command->staging);
    return status;
}

void command_end(struct command *command, cl_int status)
{
    const struct message *message = command->message;
    bool kept = !status && command->event && command->queue && add_pending(command);
    if (!kept) {
        if (!status && command->event && command->queue)
            status = CL_OUT_OF_HOST_MEMORY;
        cl_int ended = command_discard(command);
        status = status ? status : ended;
    }
    /* Enqueueing behind a failed event succeeds, and it is the command that fails. */
    bool inherited = status == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    if (status && message->event && (inherited || !message->tag))
        report_failure(command->client, message->event, status);
    reply(command->client, message, inherited ? CL_SUCCESS : status);
}

static cl_int copy(struct command *command, const struct copy_fields *fields)
{
    struct memory *source = object_find(command->client->executor, fields->source, KIND_MEMORY);
    struct memory *target = object_find(command->client->executor, fields->target, KIND_MEMORY);
    if (!source || !target)
        return CL_INVALID_MEM_OBJECT;
    command_writes(command, target);

    cl_mem from = source->handle, to = target->handle;
    const size_t *at = fields->source_origin, *into = fields->target_origin;
    bool from_image = source->type != CL_MEM_OBJECT_BUFFER;
    bool to_image = target->type != CL_MEM_OBJECT_BUFFER;
    if (from_image && to_image)
        return ENQUEUE(command, clEnqueueCopyImage, from, to, at, into, fields->region);
    if (from_image)
        return ENQUEUE(command, clEnqueueCopyImageToBuffer, from, to, at, fields->region, into[0]);
    if (to_image)
        return ENQUEUE(command, clEnqueueCopyBufferToImage, from, to, at[0], into, fields->region);
    if (!fields->source_pitch[0])
        return ENQUEUE(command, clEnqueueCopyBuffer, from, to, at[0], into[0], fields->region[0]);
    return ENQUEUE(command, clEnqueueCopyBufferRect, from, to, at, into, fields->region,
                   fields->source_pitch[0], fields->source_pitch[1], fields->target_pitch[0],
                   fields->target_pitch[1]);
}

struct job *run_copy(struct client *client, const struct message *message)
{
    struct command command;
    if (command_begin(&command, client, message))
        command_end(&command, copy(&command, &message->copy));
    return NULL;
}

static cl_int fill(struct command *command, const struct fill_fields *fields)
{
    struct memory *memory = object_find(command->client->executor, fields->memory, KIND_MEMORY);
    cl_ulong16 pattern = {0};
    if (!memory)
        return CL_INVALID_MEM_OBJECT;
    if (!fields->pattern.size || fields->pattern.size > sizeof(pattern))
        return CL_INVALID_VALUE;
    memcpy(&pattern, fields->pattern.data, fields->pattern.size);
    command_writes(command, memory);
    svm_inspect_for_app(command->client, WHOSE_APP, fields->pattern);
    if (memory->type != CL_MEM_OBJECT_BUFFER)
        return ENQUEUE(command, clEnqueueFillImage, memory->handle, &pattern, fields->origin,
                       fields->region);
    return ENQUEUE(command, clEnqueueFillBuffer, memory->handle, &pattern, fields->pattern.size,
                   fields->origin[0], fields->region[0]);
}

struct job *run_fill(struct client *client, const struct message *message)
{
    struct command command;
    if (command_begin(&command, client, message))
        command_end(&command, fill(&command, &message->fill));
    return NULL;
}

struct job *run_marker(struct client *client, const struct message *message)
{
    struct command command;
    if (command_begin(&command, client, message))
        command_end(&command, message->marker.barrier
                                  ? ENQUEUE(&command, clEnqueueBarrierWithWaitList)
                                  : ENQUEUE(&command, clEnqueueMarkerWithWaitList));
    return NULL;
}

static cl_int place_memory(struct command *command, const struct place_memory_fields *fields)
{
    size_t count = word_count(fields->memories);
    AUTO_FREE cl_mem *handles = calloc(count + 1, sizeof(cl_mem));
    if (!handles)
        return CL_OUT_OF_HOST_MEMORY;
    for (size_t i = 0; i < count; i++) {
        struct memory *memory =
            object_find(command->client->executor, word_at(fields->memories, i), KIND_MEMORY);
        if (!memory)
            return CL_INVALID_MEM_OBJECT;
        command_writes(command, memory);
        handles[i] = memory->handle;
    }
    /*
     * It is only a hint, so a driver that lacks the call gets a marker. But it is also how apps
     * make a lazy driver allocate, and find out whether it can.
     */
    cl_int status =
        ENQUEUE(command, clEnqueueMigrateMemObjects, (cl_uint)count, handles, fields->flags);
    bool answered = !status || status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                    status == CL_OUT_OF_RESOURCES || status == CL_OUT_OF_HOST_MEMORY;
    return answered ? status : ENQUEUE(command, clEnqueueMarkerWithWaitList);
}

struct job *run_place_memory(struct client *client, const struct message *message)
{
    struct command command;
    if (command_begin(&command, client, message))
        command_end(&command, place_memory(&command, &message->place_memory));
    return NULL;
}
