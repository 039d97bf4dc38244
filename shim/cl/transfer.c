#include "shim/cl/transfer.h"

#include "shim/cl/allocation.h"
#include "shim/cl/image.h"
#include "shim/cl/memory.h"

bool host_may(cl_mem memory, enum opcode op)
{
    return !(memory->flags & (CL_MEM_HOST_NO_ACCESS |
                              (op == OP_READ ? CL_MEM_HOST_WRITE_ONLY : CL_MEM_HOST_READ_ONLY)));
}

void set_transfer(struct command *command, enum opcode op, cl_mem memory, const size_t *origin,
                  const size_t *region, struct host_box host)
{
    struct read_fields *box = &command->message.read;
    command->message.op = op;
    box->memory = memory->object.id;
    memcpy(box->origin, origin, sizeof(box->origin));
    memcpy(box->region, region, sizeof(box->region));
    command->host = host;
    command->signature = hash_mix(hash_mix(op, memory->type), command->queue->device->index);
    if (!host_box_size(&host))
        command->suspect = CL_INVALID_VALUE;
}

/* What the six calls have in common. */
struct transfer {
    enum opcode op;
    cl_command_type type;
    cl_command_queue queue;
    cl_mem memory;
    cl_bool blocking;
    const void *host;
    cl_uint wait_count;
    const cl_event *waits;
    cl_event *event;
};

#define TRANSFER(op, type) {op, type, queue, memory, blocking, host, wait_count, waits, event}

static cl_int begin(struct command *command, const struct transfer *transfer, bool image)
{
    cl_int status = command_begin(command, transfer->queue, transfer->type, transfer->wait_count,
                                  transfer->waits, transfer->event);
    command->blocking = transfer->blocking;
    if (!status)
        status = check_operand(command, transfer->memory, image);
    if (!status && !host_may(transfer->memory, transfer->op))
        status = CL_INVALID_OPERATION;
    if (!status)
        status = allocation_lend_to_host(transfer->host);
    return status || transfer->host ? status : CL_INVALID_VALUE;
}

static cl_int transfer_range(struct transfer transfer, size_t offset, size_t size)
{
    const size_t origin[3] = {offset}, region[3] = {size, 1, 1};
    struct command command;
    cl_int status = begin(&command, &transfer, false);
    if (status || !box_fits(transfer.memory, origin, region))
        return status ? status : CL_INVALID_VALUE;
    set_transfer(&command, transfer.op, transfer.memory, origin, region,
                 host_range(transfer.host, size));
    return command_submit(&command);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset,
                           size_t size, void *host, cl_uint wait_count, const cl_event *waits,
                           cl_event *event)
{
    API_CALL();
    return transfer_range((struct transfer)TRANSFER(OP_READ, CL_COMMAND_READ_BUFFER), offset, size);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset,
                            size_t size, const void *host, cl_uint wait_count,
                            const cl_event *waits, cl_event *event)
{
    API_CALL();
    return transfer_range((struct transfer)TRANSFER(OP_WRITE, CL_COMMAND_WRITE_BUFFER), offset,
                          size);
}

static cl_int transfer_rect(struct transfer transfer, struct rect device, struct rect host)
{
    struct command command;
    cl_int status = begin(&command, &transfer, false);
    if (status || check_rect(&device) || check_rect(&host) || device.end > transfer.memory->size)
        return status ? status : CL_INVALID_VALUE;
    const size_t *region = device.region;
    set_transfer(&command, transfer.op, transfer.memory, device.origin, region,
                 (struct host_box){(char *)transfer.host + host.start, region[0], region[1],
                                   region[2], host.pitch[0], host.pitch[1]});
    memcpy(command.message.read.pitch, device.pitch, sizeof(device.pitch));
    command.signature = hash_mix(command.signature, transfer.type);
    if (device.pitch[1] % device.pitch[0])
        command.suspect = CL_INVALID_VALUE;
    return command_submit(&command);
}

cl_int clEnqueueReadBufferRect(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                               const size_t *origin, const size_t *host_origin,
                               const size_t *region, size_t row_pitch, size_t slice_pitch,
                               size_t host_row_pitch, size_t host_slice_pitch, void *host,
                               cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    return transfer_rect((struct transfer)TRANSFER(OP_READ, CL_COMMAND_READ_BUFFER_RECT),
                         (struct rect){origin, region, {row_pitch, slice_pitch}},
                         (struct rect){host_origin, region, {host_row_pitch, host_slice_pitch}});
}

cl_int clEnqueueWriteBufferRect(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                const size_t *origin, const size_t *host_origin,
                                const size_t *region, size_t row_pitch, size_t slice_pitch,
                                size_t host_row_pitch, size_t host_slice_pitch, const void *host,
                                cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    return transfer_rect((struct transfer)TRANSFER(OP_WRITE, CL_COMMAND_WRITE_BUFFER_RECT),
                         (struct rect){origin, region, {row_pitch, slice_pitch}},
                         (struct rect){host_origin, region, {host_row_pitch, host_slice_pitch}});
}

static cl_int transfer_image(struct transfer transfer, const size_t *origin, const size_t *region,
                             size_t row_pitch, size_t slice_pitch)
{
    struct command command;
    struct host_box host;
    cl_int status = begin(&command, &transfer, true);
    if (status || !box_fits(transfer.memory, origin, region) ||
        image_host_box(transfer.memory, transfer.host, region, row_pitch, slice_pitch, &host))
        return status ? status : CL_INVALID_VALUE;
    set_transfer(&command, transfer.op, transfer.memory, origin, region, host);
    return command_submit(&command);
}

cl_int clEnqueueReadImage(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                          const size_t *origin, const size_t *region, size_t row_pitch,
                          size_t slice_pitch, void *host, cl_uint wait_count, const cl_event *waits,
                          cl_event *event)
{
    API_CALL();
    return transfer_image((struct transfer)TRANSFER(OP_READ, CL_COMMAND_READ_IMAGE), origin, region,
                          row_pitch, slice_pitch);
}

cl_int clEnqueueWriteImage(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                           const size_t *origin, const size_t *region, size_t row_pitch,
                           size_t slice_pitch, const void *host, cl_uint wait_count,
                           const cl_event *waits, cl_event *event)
{
    API_CALL();
    return transfer_image((struct transfer)TRANSFER(OP_WRITE, CL_COMMAND_WRITE_IMAGE), origin,
                          region, row_pitch, slice_pitch);
}
