/* Contexts, queues and samplers. */
#include "proxy/executor/cl/command.h"
#include "proxy/executor/cl/pending.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/device.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"

static void destroy_context(struct executor *executor, struct object *object)
{
    (void)executor;
    struct context *context = (struct context *)object;
    pinned_trim(context);
    if (context->own_queue)
        CL(clReleaseCommandQueue, context->own_queue);
    if (context->handle)
        CL(clReleaseContext, context->handle);
}

static bool share_host_memory(const cl_device_id *ids, cl_uint count)
{
    cl_bool unified = CL_TRUE;
    for (cl_uint i = 0; i < count && unified; i++) {
        if (CL_GET(clGetDeviceInfo, ids[i], CL_DEVICE_HOST_UNIFIED_MEMORY, unified))
            return false;
    }
    return unified;
}

struct job *run_create_context(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    struct bytes indices = message->create_context.devices;
    if (!word_count(indices) || !executor->selected_count)
        return reply(client, message, CL_INVALID_DEVICE);

    /* Where there are fewer devices than the app sees, several of its own are one and the same. */
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    for (size_t i = 0; i < word_count(indices); i++) {
        cl_device_id id = device_for(executor, word_at(indices, i))->id;
        cl_uint known = 0;
        while (known < count && ids[known] != id)
            known++;
        if (known == count)
            ids[count++] = id;
    }

    struct context *context = object_new(KIND_CONTEXT, sizeof(*context), NULL, destroy_context);
    if (!context)
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);
    context->device = device_for(executor, word_at(indices, 0));
    context->orders_on_host = count > 1 && is_pocl(context->device->platform_name);
    context->shares_host_memory = share_host_memory(ids, count);
    context->takes_any_address = context->shares_host_memory;
    for (size_t i = 0; i < word_count(indices); i++) {
        const struct device *device = device_for(executor, word_at(indices, i));
        context->discrete |= is_discrete(device);
        context->takes_any_address &= device_takes_any_address(device);
    }
    cl_platform_id platform = context->device->platform;
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_int status;
    context->handle =
        DRIVER(platform)->clCreateContext(properties, count, ids, NULL, NULL, &status);
    if (!status)
        context->own_queue = CL(clCreateCommandQueue, context->handle, ids[0], 0, &status);
    return reply(client, message,
                 object_add(executor, context, message->create_context.id, status));
}

static void destroy_queue(struct executor *executor, struct object *object)
{
    struct queue *queue = (struct queue *)object;
    list_remove(&executor->queues, &queue->node);
    if (queue->handle) {
        /* The shim releases a queue only when it is idle, so this does not wait. */
        finish_queue(queue->context, queue->handle);
        forget_pending(executor, queue);
        if (queue->marker)
            CL(clReleaseEvent, queue->marker);
        CL(clReleaseCommandQueue, queue->handle);
    }
}

struct job *run_create_queue(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    const struct create_queue_fields *fields = &message->create_queue;
    struct context *context = object_find(executor, fields->context, KIND_CONTEXT);
    if (!context)
        return reply(client, message, CL_INVALID_CONTEXT);
    struct queue *queue = object_new(KIND_QUEUE, sizeof(*queue), context, destroy_queue);
    if (!queue)
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);
    list_append(&executor->queues, &queue->node);

    /* Running in order is one of the schedules that an out-of-order queue allows. */
    const struct device *chosen = device_for(executor, fields->device);
    cl_device_id device = chosen->id;
    executor->used_devices |= (uint64_t)1 << MIN(chosen - executor->devices, 63);
    cl_command_queue_properties supported = 0;
    CL_GET(clGetDeviceInfo, device, CL_DEVICE_QUEUE_PROPERTIES, supported);
    queue->properties = fields->properties & (supported | CL_QUEUE_PROFILING_ENABLE);
    queue->context = context;
    cl_int status;
    queue->handle = CL(clCreateCommandQueue, context->handle, device, queue->properties, &status);
    return reply(client, message, object_add(executor, queue, fields->id, status));
}

static void destroy_sampler(struct executor *executor, struct object *object)
{
    (void)executor;
    struct sampler *sampler = (struct sampler *)object;
    if (sampler->handle)
        CL(clReleaseSampler, sampler->handle);
}

struct job *run_create_sampler(struct client *client, const struct message *message)
{
    const struct create_sampler_fields *fields = &message->create_sampler;
    struct context *context = object_find(client->executor, fields->context, KIND_CONTEXT);
    if (!context)
        return reply(client, message, CL_INVALID_CONTEXT);
    struct sampler *sampler = object_new(KIND_SAMPLER, sizeof(*sampler), context, destroy_sampler);
    if (!sampler)
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);
    cl_int status;
    sampler->handle =
        CL(clCreateSampler, context->handle, (cl_bool)fields->normalized,
           (cl_addressing_mode)fields->addressing, (cl_filter_mode)fields->filter, &status);
    return reply(client, message, object_add(client->executor, sampler, fields->id, status));
}
