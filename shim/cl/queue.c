#include "shim/cl/context.h"
#include "shim/cl/hidden.h"
#include "shim/core/trace.h"
#include "shim/queue/callback.h"
#include "shim/queue/command.h"
#include "shim/queue/hold.h"
#include "shim/remote/connection.h"
#include "shim/remote/validation.h"

#define HOST_QUEUE_FLAGS (CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE)
#define DEVICE_QUEUE_FLAGS (CL_QUEUE_ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT)

/* A queue stays until its commands have finished, so that a pause still finds and quiesces them. */
static void destroy_queue(struct object *object)
{
    cl_command_queue queue = (cl_command_queue)object;
    if (!queue_is_idle(queue) && !app.lost) {
        queue_outlast(queue, NULL);
        if (object->references)
            return;
    }
    list_remove(&app.queues, &queue->node);
    buffer_free(&queue->properties);
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties flags, struct bytes properties,
                                     cl_int *errcode)
{
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    if (!device_list_has(&context->devices, device))
        return fail(errcode, CL_INVALID_DEVICE);
    if (flags & ~(cl_ulong)(HOST_QUEUE_FLAGS | DEVICE_QUEUE_FLAGS))
        return fail(errcode, CL_INVALID_VALUE);
    if (flags & CL_QUEUE_ON_DEVICE)
        hidden_note_call("clCreateCommandQueueWithProperties");
    if (flags & ~(device_number(device, CL_DEVICE_QUEUE_PROPERTIES) & HOST_QUEUE_FLAGS))
        return fail(errcode, CL_INVALID_QUEUE_PROPERTIES);

    cl_command_queue queue = object_new(KIND_QUEUE, sizeof(*queue), context, destroy_queue);
    if (!queue)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    queue->context = context;
    queue->device = device;
    queue->flags = flags;
    buffer_add(&queue->properties, properties);
    app.used_devices |= (uint64_t)1 << device->index;
    list_append(&app.queues, &queue->node);
    struct message message = {
        OP_CREATE_QUEUE,
        .create_queue = {queue->object.id, context->object.id, device->index,
                         tracing() ? flags | CL_QUEUE_PROFILING_ENABLE : flags},
    };
    return object_hand_over(queue, object_create(&queue->object, &message), errcode);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties flags, cl_int *errcode)
{
    API_CALL();
    /* Device queues came with the newer call. Here their bits are as unknown as any. */
    return create_queue(context, device, flags & DEVICE_QUEUE_FLAGS ? CL_ULONG_MAX : flags,
                        (struct bytes){0}, errcode);
}

/* Crane carries no other, but drivers differ in the code that they refuse one with. */
static cl_int refuse_property(cl_context context, const cl_queue_properties *property)
{
    if (!object_is(context, KIND_CONTEXT))
        return CL_INVALID_CONTEXT;
    cl_int status = ask(
        &(struct message){OP_CHECK_QUEUE_PROPERTY,
                          .check_queue_property = {context->object.id, property[0], property[1]}});
    return status ? status : CL_INVALID_VALUE;
}

cl_command_queue clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                    const cl_queue_properties *properties,
                                                    cl_int *errcode)
{
    API_CALL();
    cl_command_queue_properties flags = 0;
    for (size_t i = 0; properties && properties[i]; i += 2) {
        if (properties[i] != CL_QUEUE_PROPERTIES && properties[i] != CL_QUEUE_SIZE)
            return fail(errcode, refuse_property(context, &properties[i]));
        flags |= properties[i] == CL_QUEUE_SIZE ? CL_QUEUE_ON_DEVICE : properties[i + 1];
    }
    struct bytes list = {properties, properties_length(properties) * sizeof(*properties)};
    return create_queue(context, device, flags, list, errcode);
}

cl_int clRetainCommandQueue(cl_command_queue queue)
{
    API_CALL();
    return object_retain(queue, KIND_QUEUE);
}

cl_int clReleaseCommandQueue(cl_command_queue queue)
{
    API_CALL();
    if (!object_is(queue, KIND_QUEUE))
        return CL_INVALID_COMMAND_QUEUE;
    /* The app may expect its context to be destroyed at once. */
    if (queue->object.app_references == 1 && queue_seems_idle(queue))
        queue_finish(queue, NEVER);
    /* Unreported events keep their queue alive, and nobody may ever wait for them. */
    if (queue->object.app_references == 1 && !queue_is_idle(queue))
        queue_outlast(queue, NULL);
    queue_flush(queue, app.connection->streaming);
    return object_release(&call, queue, KIND_QUEUE);
}

cl_int clFlush(cl_command_queue queue)
{
    API_CALL();
    return object_is(queue, KIND_QUEUE) ? queue_flush(queue, SEND_NOW) : CL_INVALID_COMMAND_QUEUE;
}

cl_int clFinish(cl_command_queue queue)
{
    API_CALL();
    if (!object_is(queue, KIND_QUEUE))
        return CL_INVALID_COMMAND_QUEUE;
    object_ref(queue);
    for (uint64_t newest = app.last_id; holds_command_before(queue, newest);) {
        queue_flush(queue, SEND_NOW);
        callback_idle(NEVER);
    }
    cl_int status = queue_finish(queue, NEVER), late = queue_publish(queue);
    object_unref(queue);
    return status ? status : late;
}

cl_int clGetCommandQueueInfo(cl_command_queue queue, cl_command_queue_info param, size_t capacity,
                             void *value, size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(queue, KIND_QUEUE))
        return CL_INVALID_COMMAND_QUEUE;
    switch (param) {
    case CL_QUEUE_CONTEXT:
        return info_value(info, cl_context, queue->context);
    case CL_QUEUE_DEVICE:
        return info_value(info, cl_device_id, queue->device);
    case CL_QUEUE_REFERENCE_COUNT:
        return info_references(info, &queue->object);
    case CL_QUEUE_PROPERTIES:
        return info_value(info, cl_command_queue_properties, queue->flags);
    case CL_QUEUE_PROPERTIES_ARRAY:
        return info_bytes(info, buffer_bytes(&queue->properties));
    case CL_QUEUE_DEVICE_DEFAULT:
        return info_value(info, cl_command_queue, NULL);
    case CL_QUEUE_SIZE:
        return CL_INVALID_COMMAND_QUEUE;
    default:
        return CL_INVALID_VALUE;
    }
}
