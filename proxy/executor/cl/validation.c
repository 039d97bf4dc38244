/* Doubtful calls on which drivers differ, and which no ordinary message would put to the driver. */
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/state.h"
#include "proxy/executor/core/wait.h"

struct job *run_image_info(struct client *client, const struct message *message)
{
    struct memory *memory = object_find(client->executor, message->image_info.memory, KIND_MEMORY);
    cl_uint param = (cl_uint)message->image_info.param;
    return reply(
        client, message,
        memory ? ANSWER_INFO(client, message->tag, param, clGetImageInfo, memory->handle, param)
               : CL_INVALID_MEM_OBJECT);
}

struct job *run_check_queue_property(struct client *client, const struct message *message)
{
    const struct check_queue_property_fields *fields = &message->check_queue_property;
    struct context *context = object_find(client->executor, fields->context, KIND_CONTEXT);
    if (!context || context->device->version < 200)
        return reply(client, message, CL_INVALID_VALUE);
    cl_int status;
    cl_command_queue queue =
        CL(clCreateCommandQueueWithProperties, context->handle, context->device->id,
           ((cl_queue_properties[]){fields->name, fields->value, 0}), &status);
    if (queue)
        CL(clReleaseCommandQueue, queue);
    return reply(client, message, status);
}

struct job *run_check_empty_map(struct client *client, const struct message *message)
{
    struct memory *buffer =
        object_find(client->executor, message->check_empty_map.memory, KIND_MEMORY);
    if (!buffer || buffer->type != CL_MEM_OBJECT_BUFFER)
        return reply(client, message, CL_INVALID_VALUE);
    cl_command_queue queue = buffer->context->own_queue;
    cl_int status;
    void *mapping = CL(clEnqueueMapBuffer, queue, buffer->handle, CL_TRUE, CL_MAP_READ, 0, 0, 0,
                       NULL, NULL, &status);
    if (!status) {
        CL(clEnqueueUnmapMemObject, queue, buffer->handle, mapping, 0, NULL, NULL);
        finish_queue(buffer->context, queue);
    }
    return reply(client, message, status);
}

/*
 * Only the driver knows how large a work-group a kernel's registers allow. The kernel has no real
 * arguments and must not run, so it waits for an event that is never set. Failing that event would
 * free the queue, but not every driver then holds the command back.
 */
struct job *run_check_launch(struct client *client, const struct message *message)
{
    const struct check_launch_fields *fields = &message->check_launch;
    struct function *function = object_find(client->executor, fields->function, KIND_FUNCTION);
    if (!function || fields->dimensions - 1 > 2)
        return reply(client, message, function ? CL_INVALID_WORK_DIMENSION : CL_INVALID_KERNEL);
    const struct build *build = function->build;
    cl_int status;
    cl_command_queue queue =
        CL(clCreateCommandQueue, build->context->handle, build->device->id, 0, &status);
    cl_event never = status ? NULL : CL(clCreateUserEvent, build->context->handle, &status);
    if (!status)
        status = CL(clEnqueueNDRangeKernel, queue, function->handle, (cl_uint)fields->dimensions,
                    NULL, fields->size, fields->has_local ? fields->local : NULL, 1, &never, NULL);
    return reply(client, message, status);
}
