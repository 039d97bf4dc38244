#include "proxy/executor/cl/transfer.h"

#include "proxy/executor/cl/box.h"
#include "proxy/executor/cl/parts.h"
#include "proxy/executor/cl/pending.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"

_Static_assert(offsetof(struct write_fields, bytes) == offsetof(struct read_fields, known),
               "a write's fields start as a read's do");

struct incoming {
    struct message message;
    struct buffer waits;
    struct command command;
    struct memory *memory;
    char *target; /* of the bytes from `start` to `end` */
    size_t start, end;
    size_t size, received;
    cl_int status; /* after a failure, the remaining bytes are dropped */
    bool mapped, in_parts;
};

static cl_int packed_size(const struct memory *memory, const size_t *region, size_t *size)
{
    if (!memory)
        return CL_INVALID_MEM_OBJECT;
    *size = memory->pixel_size;
    for (size_t i = 0; i < 3; i++) {
        if (__builtin_mul_overflow(*size, region[i], size))
            return CL_INVALID_VALUE;
    }
    return *size <= memory->size ? CL_SUCCESS : CL_INVALID_VALUE;
}

static bool can_map(const struct memory *memory, const struct read_fields *box, size_t size)
{
    return box->eager && memory->type == CL_MEM_OBJECT_BUFFER && !box->pitch[0] && size;
}

/* An empty transfer is only put to the driver for its verdict. */
static bool goes_in_parts(const struct memory *memory, size_t size)
{
    return memory->context->discrete && size;
}

static char *stage(struct command *command, size_t size)
{
    struct part *part = staging_add_pageable(&command->staging, size);
    return part ? part->data : NULL;
}

static void *map(struct command *command, const struct memory *memory, size_t offset, size_t size,
                 cl_map_flags flags, cl_int *status)
{
    return CL(clEnqueueMapBuffer, command->handle, memory->handle, CL_TRUE, flags, offset, size,
              wait_count(command), wait_list(command), &command->first, status);
}

static cl_int unmap(struct command *command, const struct memory *memory, void *mapping)
{
    command->needs_event = true;
    return ENQUEUE(command, clEnqueueUnmapMemObject, memory->handle, mapping);
}

static cl_int read_memory(struct command *command, struct memory *memory,
                          const struct read_fields *box)
{
    size_t size = 0;
    cl_int status = packed_size(memory, box->region, &size);
    if (status)
        return status;
    if (box->host)
        return enqueue_box(command, memory, box, box->host, false);
    if (goes_in_parts(memory, size))
        return read_in_parts(command, memory, size);
    if (can_map(memory, box, size) && size > PIECE_SIZE) {
        void *mapping = map(command, memory, box->origin[0], size, CL_MAP_READ, &status);
        if (!status) {
            send_read_data(command->client, command->message->event, box->known, 0,
                           (struct bytes){mapping, size});
            return unmap(command, memory, mapping);
        }
    }
    command->delivers = command->needs_event = true;
    char *staging = stage(command, size);
    return staging ? enqueue_box(command, memory, box, staging, false) : CL_OUT_OF_HOST_MEMORY;
}

/* While the lock is dropped, another client could release what a command is using. */
static void hold(struct command *command, struct memory *memory)
{
    if (command->queue)
        command->queue->object.references++;
    if (memory)
        memory->object.references++;
}

static void let_go(struct command *command, struct memory *memory)
{
    object_unref(command->client->executor, (struct object *)command->queue);
    object_unref(command->client->executor, (struct object *)memory);
}

struct job *run_read(struct client *client, const struct message *message)
{
    struct memory *memory = object_find(client->executor, message->read.memory, KIND_MEMORY);
    struct command command;
    if (!command_begin(&command, client, message))
        return NULL;
    hold(&command, memory);
    command_end(&command, read_memory(&command, memory, &message->read));
    let_go(&command, memory);
    return NULL;
}

/* A write with no queue gives an allocation its first contents, and ends before anything else. */
static bool begin_write(struct command *command, struct client *client,
                        const struct message *message, struct memory *memory)
{
    if (!command_begin(command, client, message))
        return false;
    if (!command->queue) {
        command->handle = memory->context->own_queue;
        command->needs_event = true;
    }
    command_writes(command, memory);
    return true;
}

static void free_incoming(struct client *client)
{
    let_go(&client->incoming->command, client->incoming->memory);
    buffer_free(&client->incoming->waits);
    free(client->incoming);
    client->incoming = NULL;
}

static cl_int finish_write(struct incoming *in)
{
    struct command *command = &in->command;
    if (in->status || in->in_parts)
        return in->status;
    cl_int status = command_continue(command);
    if (status)
        return status;
    command_writes(command, in->memory);
    command->needs_event = true;
    return in->mapped ? unmap(command, in->memory, in->target)
                      : enqueue_box(command, in->memory, &in->message.read, in->target, true);
}

static cl_int open_part(struct incoming *in)
{
    struct part *part;
    cl_int status = part_begin(&in->command, in->memory, in->received, in->size, &part);
    if (status)
        return status;
    in->target = part->data;
    in->start = part->offset;
    in->end = part->offset + part->size;
    return CL_SUCCESS;
}

static cl_int close_part(struct incoming *in)
{
    struct part *part = list_entry(in->command.staging.parts.last, struct part);
    cl_int status = part_enqueue(&in->command, in->memory, part);
    return status || in->end == in->size ? status : open_part(in);
}

static struct job *take_bytes(struct client *client, struct bytes bytes)
{
    struct incoming *in = client->incoming;
    bytes.size = MIN(bytes.size, in->size - in->received);
    svm_inspect_for_app(client, WHOSE_APP, bytes);
    while (bytes.size && !in->status) {
        size_t size = MIN(bytes.size, in->end - in->received);
        memcpy(in->target + (in->received - in->start), bytes.data, size);
        in->received += size;
        bytes = bytes_from(bytes, size);
        if (in->in_parts && in->received == in->end)
            in->status = close_part(in);
    }
    in->received += bytes.size;
    if (in->received == in->size) {
        command_end(&in->command, finish_write(in));
        free_incoming(client);
    }
    return NULL;
}

static cl_int open_target(struct incoming *in)
{
    const struct read_fields *box = &in->message.read;
    in->in_parts = goes_in_parts(in->memory, in->size);
    if (in->in_parts)
        return open_part(in);
    in->end = in->size;
    if (can_map(in->memory, box, in->size) && in->size > PIECE_SIZE && !in->message.waits.size) {
        cl_int status;
        in->target = map(&in->command, in->memory, box->origin[0], in->size,
                         CL_MAP_WRITE_INVALIDATE_REGION, &status);
        in->mapped = !status;
    }
    if (!in->mapped)
        in->target = stage(&in->command, in->size);
    return in->target ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
}

struct job *run_write(struct client *client, const struct message *message)
{
    abandon_incoming(client);
    const struct read_fields *box = &message->read;
    struct memory *memory = object_find(client->executor, box->memory, KIND_MEMORY);
    struct command command = {.client = client, .message = message};
    size_t size = 0;
    cl_int status = packed_size(memory, box->region, &size);
    if (status) {
        command_end(&command, status);
        return NULL;
    }
    if (!begin_write(&command, client, message, memory))
        return NULL;
    struct incoming *in = box->host ? NULL : malloc(sizeof(*in));
    if (!in) {
        command_end(&command, box->host ? enqueue_box(&command, memory, box, box->host, true)
                                        : CL_OUT_OF_HOST_MEMORY);
        return NULL;
    }
    *in = (struct incoming){*message, .command = command, .memory = memory, .size = size};
    in->command.message = &in->message;
    hold(&in->command, memory);
    buffer_add(&in->waits, message->waits);
    in->message.waits = buffer_bytes(&in->waits);
    client->incoming = in;
    in->status = in->waits.failed ? CL_OUT_OF_HOST_MEMORY : open_target(in);
    return take_bytes(client, message->write.bytes);
}

/* With no write under way, these are the remains of one that was refused. */
struct job *run_write_more(struct client *client, const struct message *message)
{
    return client->incoming ? take_bytes(client, message->write_more.bytes) : NULL;
}

bool stage_incoming(struct client *client)
{
    struct incoming *in = client->incoming;
    if (!in || !in->mapped || in->status)
        return true;
    cl_command_queue queue = in->command.handle;
    char *staging = stage(&in->command, in->size);
    if (staging)
        memcpy(staging, in->target, in->received);
    if (!staging ||
        CL(clEnqueueUnmapMemObject, queue, in->memory->handle, in->target, 0, NULL, NULL)) {
        staging_free(&in->command.staging);
        return false;
    }
    finish_queue(in->memory->context, queue);
    CL(clReleaseEvent, in->command.first);
    in->command.first = NULL;
    in->target = staging;
    in->mapped = false;
    return true;
}

void abandon_incoming(struct client *client)
{
    if (!client->incoming)
        return;
    command_discard(&client->incoming->command);
    free_incoming(client);
}
