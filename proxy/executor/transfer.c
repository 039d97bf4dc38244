/*
 * Reads and writes. Their bytes are packed, and take one of three paths:
 *
 * - by pointer, on the direct route;
 * - eagerly, through a mapping, when the shim knows that the queue has nothing to wait for;
 * - otherwise through staging memory, at the cost of one more copy.
 *
 * A discrete device maps through pinned host memory, and may have none left where a plain transfer
 * would work. So one whose mapping fails is staged.
 */
#include "proxy/executor/command.h"

_Static_assert(offsetof(struct write_fields, bytes) == sizeof(struct read_fields),
               "a write's fields start with a read's");

struct incoming {
    struct message message;
    struct buffer waits;
    struct command command;
    struct memory *memory;
    char *target; /* NULL after a failure: the remaining bytes are dropped */
    size_t size, received;
    cl_int status;
    bool mapped;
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

static cl_int enqueue_transfer(struct command *command, const struct memory *memory,
                               const struct read_fields *box, void *host, bool writing)
{
    static const size_t zero[3];
    const size_t *pitch = box->host ? box->host_pitch : zero;
    cl_mem handle = memory->handle;
    /* Some drivers do a blocking transfer on the calling thread, which saves two wake-ups. */
    cl_bool blocking = box->eager;

#define TRANSFER(kind, ...)                                                                        \
    (writing ? ENQUEUE(command, clEnqueueWrite##kind, handle, blocking, __VA_ARGS__, host)         \
             : ENQUEUE(command, clEnqueueRead##kind, handle, blocking, __VA_ARGS__, host))

    if (memory->type == CL_MEM_OBJECT_IMAGE1D_ARRAY) {
        /* Drivers disagree on which pitch steps between the layers, so both say the same. */
        size_t step = pitch[0] ? pitch[0] : box->region[0] * memory->pixel_size;
        return TRANSFER(Image, box->origin, box->region, step, step);
    }
    if (memory->type != CL_MEM_OBJECT_BUFFER)
        return TRANSFER(Image, box->origin, box->region, pitch[0],
                        box->region[2] > 1 ? pitch[1] : 0);
    if (box->pitch[0])
        return TRANSFER(BufferRect, box->origin, zero, box->region, box->pitch[0], box->pitch[1],
                        pitch[0], pitch[1]);
    return TRANSFER(Buffer, box->origin[0], box->region[0]);
}

static cl_int stage(struct command *command, size_t size)
{
    command->needs_event = true;
    command->staged = size;
    command->staging = malloc(size + 1);
    return command->staging ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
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

static cl_int read_memory(struct command *command, const struct read_fields *box)
{
    struct memory *memory = object_find(command->client->executor, box->memory, KIND_MEMORY);
    size_t size = 0;
    cl_int status = packed_size(memory, box->region, &size);
    if (status)
        return status;
    if (box->host)
        return enqueue_transfer(command, memory, box, box->host, false);
    if (can_map(memory, box, size) && size > PIECE_SIZE) {
        void *mapping = map(command, memory, box->origin[0], size, CL_MAP_READ, &status);
        if (!status) {
            send_read_data(command->client, command->message->event, (struct bytes){mapping, size});
            return unmap(command, memory, mapping);
        }
    }
    command->delivers = true;
    status = stage(command, size);
    return status ? status : enqueue_transfer(command, memory, box, command->staging, false);
}

struct job *run_read(struct client *client, const struct message *message)
{
    struct command command;
    if (command_begin(&command, client, message))
        command_end(&command, read_memory(&command, &message->read));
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
    object_unref(client->executor, &client->incoming->memory->object);
    buffer_free(&client->incoming->waits);
    free(client->incoming);
    client->incoming = NULL;
}

static void finish_write(struct client *client, struct incoming *in)
{
    struct command *command = &in->command;
    cl_event mapped = command->first;
    if (in->status) {
        command_end(command, in->status);
    } else if (!begin_write(command, client, &in->message, in->memory)) {
        if (!in->mapped)
            free(in->target);
    } else if (in->mapped) {
        command->first = mapped;
        command_end(command, unmap(command, in->memory, in->target));
    } else {
        command->staging = in->target;
        command->staged = in->size;
        command->needs_event = true;
        command_end(command,
                    enqueue_transfer(command, in->memory, &in->message.read, in->target, true));
    }
    free_incoming(client);
}

static struct job *take_bytes(struct client *client, struct bytes bytes)
{
    struct incoming *in = client->incoming;
    size_t size = MIN(bytes.size, in->size - in->received);
    if (in->target && size)
        memcpy(in->target + in->received, bytes.data, size);
    in->received += size;
    if (in->received == in->size)
        finish_write(client, in);
    return NULL;
}

static void open_target(struct client *client, struct incoming *in)
{
    const struct read_fields *box = &in->message.read;
    in->command = (struct command){.client = client, .message = &in->message};
    in->mapped = can_map(in->memory, box, in->size) && in->size > PIECE_SIZE &&
                 !in->message.waits.size && client->owns;
    if (in->mapped && !begin_write(&in->command, client, &in->message, in->memory)) {
        /* That failure has been reported. */
        in->message = (struct message){.op = OP_WRITE};
        in->status = CL_INVALID_COMMAND_QUEUE;
        return;
    }
    if (in->mapped) {
        in->target = map(&in->command, in->memory, box->origin[0], in->size,
                         CL_MAP_WRITE_INVALIDATE_REGION, &in->status);
        in->mapped = !in->status;
    }
    if (!in->mapped) {
        in->target = malloc(in->size + 1);
        in->status = in->target ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
    }
}

struct job *run_write(struct client *client, const struct message *message)
{
    const struct read_fields *box = &message->read;
    struct memory *memory = object_find(client->executor, box->memory, KIND_MEMORY);
    struct command command = {.client = client, .message = message};
    size_t size = 0;
    cl_int status = packed_size(memory, box->region, &size);

    abandon_incoming(client);
    if (!status && box->host) {
        if (begin_write(&command, client, message, memory))
            command_end(&command, enqueue_transfer(&command, memory, box, box->host, true));
        return NULL;
    }
    struct incoming *in = status ? NULL : malloc(sizeof(*in));
    if (!in) {
        command_end(&command, status ? status : CL_OUT_OF_HOST_MEMORY);
        return NULL;
    }
    *in = (struct incoming){.message = *message, .memory = memory, .size = size};
    memory->object.references++;
    buffer_add(&in->waits, message->waits);
    in->message.waits = buffer_bytes(&in->waits);
    client->incoming = in;
    open_target(client, in);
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
    char *staging = malloc(in->size);
    if (staging)
        memcpy(staging, in->target, in->received);
    if (!staging ||
        CL(clEnqueueUnmapMemObject, queue, in->memory->handle, in->target, 0, NULL, NULL)) {
        free(staging);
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
    if (!client->incoming->mapped)
        free(client->incoming->target);
    free_incoming(client);
}
