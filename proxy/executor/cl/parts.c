#include "proxy/executor/cl/parts.h"

#include "proxy/executor/cl/box.h"
#include "proxy/executor/cl/pending.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/wait.h"

#define PARTS_IN_FLIGHT 3

static bool can_start_now(const struct command *command)
{
    return command->message->read.eager || !command->queue;
}

static cl_int retire_oldest(struct command *command)
{
    struct part *part = list_first(&command->staging.parts, struct part);
    executor_step_out(command->client->executor);
    cl_int status = await_result(part->done);
    executor_step_in(command->client->executor);
    if (status)
        return status;
    if (command->delivers)
        send_read_data(command->client, command->message->event, command->message->read.known,
                       part->offset, (struct bytes){part->data, part->size});
    staging_remove(&command->staging, part);
    return CL_SUCCESS;
}

cl_int part_begin(struct command *command, const struct memory *memory, size_t offset, size_t size,
                  struct part **part)
{
    /* A pending command keeps its queue's context alive, and so the blocks. */
    struct context *context = command->queue ? command->queue->context : memory->context;
    if (can_start_now(command) && command->staging.count == PARTS_IN_FLIGHT) {
        cl_int status = retire_oldest(command);
        if (status)
            return status;
    }
    size = MIN(size - offset, PART_SIZE - PART_SIZE % memory->pixel_size);
    pinned_reserve(command->client->executor, context, size);
    *part = staging_add(&command->staging, context, size);
    if (!*part)
        return CL_OUT_OF_HOST_MEMORY;
    (*part)->offset = offset;
    return CL_SUCCESS;
}

/* The driver may block until the command has run, and a sweep may meanwhile let go of the waits. */
static cl_int enqueue_pageable(struct command *command, struct memory *memory,
                               const struct read_fields *box, void *host, bool writing)
{
    struct executor *executor = command->client->executor;
    for (cl_uint i = 0; i < wait_count(command); i++)
        CL(clRetainEvent, wait_list(command)[i]);
    executor_step_out(executor);
    cl_int status = enqueue_box(command, memory, box, host, writing);
    executor_step_in(executor);
    for (cl_uint i = 0; i < wait_count(command); i++)
        CL(clReleaseEvent, wait_list(command)[i]);
    /* A slice that began meanwhile may have got ahead of it. */
    command_count(command);
    if (writing)
        command_writes(command, memory);
    return status;
}

static cl_int enqueue_next(struct command *command, struct memory *memory,
                           const struct read_fields *box, void *host, bool pinned)
{
    bool writing = command->message->op == OP_WRITE;
    cl_event previous = command->event;
    cl_int status = command_continue(command);
    if (status)
        return status;
    if (writing)
        command_writes(command, memory);
    command->needs_event = true;
    status = pinned ? enqueue_box(command, memory, box, host, writing)
                    : enqueue_pageable(command, memory, box, host, writing);
    if (status)
        command->event = previous;
    else if (!command->first)
        command->first = previous;
    else
        CL(clReleaseEvent, previous);
    return status;
}

cl_int part_enqueue(struct command *command, struct memory *memory, struct part *part)
{
    const struct read_fields *whole = &command->message->read;
    struct read_fields box = *whole;
    box.eager = false;
    for (size_t done = 0, size; done < part->size; done += size) {
        size = first_box(whole->region, memory->pixel_size, part->offset + done, part->size - done,
                         box.origin, box.region);
        for (size_t i = 0; i < 3; i++)
            box.origin[i] += whole->origin[i];
        cl_int status = enqueue_next(command, memory, &box, part->data + done, part->block);
        if (status)
            return status;
    }
    CL(clRetainEvent, command->event);
    part->done = command->event;
    return can_start_now(command) ? CL(clFlush, command->handle) : CL_SUCCESS;
}

/* The sweep that finds it finished delivers the parts that are left. */
cl_int read_in_parts(struct command *command, struct memory *memory, size_t size)
{
    struct part *part;
    command->delivers = true;
    for (size_t offset = 0; offset < size; offset += part->size) {
        cl_int status = part_begin(command, memory, offset, size, &part);
        if (!status)
            status = part_enqueue(command, memory, part);
        if (status)
            return status;
    }
    return CL_SUCCESS;
}
