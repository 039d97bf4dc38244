/* Kernels: their signatures, arguments and launches. */
#include "proxy/executor/cl/command.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"

#define ARG_INFO(kernel, index, param, result)                                                     \
    CL(clGetKernelArgInfo, kernel, index, param, sizeof(result), &(result), NULL)

/*
 * Binaries and IL may come without argument info. Only a pointer takes a NULL value, and only a
 * local one takes it in any size, so the driver's verdicts still tell those apart.
 */
static enum argument probe_argument(cl_kernel kernel, cl_uint index)
{
    if (CL(clSetKernelArg, kernel, index, sizeof(cl_mem), NULL))
        return ARGUMENT_UNKNOWN;
    return CL(clSetKernelArg, kernel, index, 3, NULL) ? ARGUMENT_MEMORY : ARGUMENT_LOCAL;
}

static enum argument classify_argument(cl_kernel kernel, cl_uint index)
{
    cl_kernel_arg_address_qualifier address;
    cl_kernel_arg_access_qualifier access;
    AUTO_BUFFER(type);
    if (ARG_INFO(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, address) ||
        ARG_INFO(kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER, access) ||
        READ_INFO(&type, clGetKernelArgInfo, kernel, index, CL_KERNEL_ARG_TYPE_NAME))
        return probe_argument(kernel, index);
    if (address == CL_KERNEL_ARG_ADDRESS_LOCAL)
        return ARGUMENT_LOCAL;
    if (address == CL_KERNEL_ARG_ADDRESS_CONSTANT && strchr(type.data, '*'))
        return ARGUMENT_READ_ONLY;
    if (!strcmp(type.data, "sampler_t"))
        return ARGUMENT_SAMPLER;
    if (!strchr(type.data, '*') && access != CL_KERNEL_ARG_ACCESS_NONE)
        return ARGUMENT_IMAGE;
    /* A `const` pointer may still be written through, so it is ordinary memory. */
    return address == CL_KERNEL_ARG_ADDRESS_PRIVATE ? ARGUMENT_VALUE : ARGUMENT_MEMORY;
}

static void describe_function(struct client *client, uint64_t tag, const struct function *function)
{
    cl_kernel kernel = function->handle;
    ANSWER_INFO(client, tag, CL_KERNEL_ATTRIBUTES, clGetKernelInfo, kernel, CL_KERNEL_ATTRIBUTES);
    /* Before any probe, which would count as local memory. */
    for (cl_uint param = CL_KERNEL_WORK_GROUP_SIZE; param <= CL_KERNEL_PRIVATE_MEM_SIZE; param++)
        ANSWER_INFO(client, tag, param, clGetKernelWorkGroupInfo, kernel,
                    function->build->device->id, param);
    for (cl_uint index = 0; index < function->argument_count; index++) {
        for (cl_uint param = CL_KERNEL_ARG_ADDRESS_QUALIFIER; param <= CL_KERNEL_ARG_NAME; param++)
            ANSWER_INFO(client, tag, answer_key(param, index), clGetKernelArgInfo, kernel, index,
                        param);
        uint8_t kind = classify_argument(kernel, index);
        send_answer(client, tag, answer_key(CRANE_ARGUMENT_KIND, index), BYTES_OF(kind));
    }
}

static void destroy_function(struct executor *executor, struct object *object)
{
    (void)executor;
    struct function *function = (struct function *)object;
    if (function->handle)
        CL(clReleaseKernel, function->handle);
    free(function->set);
}

struct job *run_create_function(struct client *client, const struct message *message)
{
    const struct create_function_fields *fields = &message->create_function;
    struct build *build = object_find(client->executor, fields->build, KIND_BUILD);
    if (!build)
        return reply(client, message, CL_INVALID_PROGRAM_EXECUTABLE);
    AUTO_FREE char *name = bytes_dup(fields->name);
    struct function *function =
        name ? object_new(KIND_FUNCTION, sizeof(*function), build, destroy_function) : NULL;
    if (!function)
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);

    cl_int status;
    function->build = build;
    function->handle = CL(clCreateKernel, build->handle, name, &status);
    if (!status)
        status =
            CL_GET(clGetKernelInfo, function->handle, CL_KERNEL_NUM_ARGS, function->argument_count);
    cl_uint count = function->argument_count;
    if (!status && !(function->set = calloc(count + 1, sizeof(*function->set))))
        status = CL_OUT_OF_HOST_MEMORY;
    if (!status)
        describe_function(client, message->tag, function);
    status = object_add(client->executor, function, fields->id, status);
    send_reply(client, message->tag, (struct reply_fields){status, .value = count});
    return NULL;
}

/* Sets the driver's argument unless it has that value already. `command` may be NULL. */
static cl_int set_argument(struct executor *executor, struct command *command,
                           struct function *function, cl_uint index, struct argument_words argument,
                           struct bytes values)
{
    uint64_t value = argument.value;
    const void *data = &value;
    bool comparable = argument.size <= sizeof(value) || argument.kind == ARGUMENT_LOCAL;

    if (argument.kind == ARGUMENT_MEMORY || argument.kind == ARGUMENT_READ_ONLY) {
        /* A kernel does not keep its arguments alive. One that is gone is passed as NULL. */
        struct memory *memory = object_find(executor, value, KIND_MEMORY);
        if (!memory && map_get(&executor->failures, value))
            return CL_MEM_OBJECT_ALLOCATION_FAILURE;
        if (memory && command && argument.kind == ARGUMENT_MEMORY)
            command_writes(command, memory);
        value = memory ? (uintptr_t)memory->handle : 0;
        argument.value = memory ? argument.value : 0;
    } else if (argument.kind == ARGUMENT_SAMPLER) {
        struct sampler *sampler = object_find(executor, value, KIND_SAMPLER);
        if (!sampler)
            return CL_INVALID_SAMPLER;
        value = (uintptr_t)sampler->handle;
    } else if (argument.kind == ARGUMENT_POINTER) {
        data = svm_translate(executor, value);
        argument.value = (uintptr_t)data;
    } else if (argument.kind == ARGUMENT_LOCAL) {
        data = NULL;
    } else if (argument.kind != ARGUMENT_VALUE) {
        return CL_INVALID_KERNEL_ARGS;
    } else if (!comparable) {
        if (value > values.size || argument.size > values.size - value)
            return CL_INVALID_ARG_SIZE;
        data = bytes_from(values, value).data;
    }
    if (!comparable && data == &value)
        return CL_INVALID_ARG_SIZE;
    if (comparable && !memcmp(&function->set[index], &argument, sizeof(argument)))
        return CL_SUCCESS;
    cl_int status = argument.kind != ARGUMENT_POINTER
                        ? CL(clSetKernelArg, function->handle, index, argument.size, data)
                    : data ? CL(clSetKernelArgSVMPointer, function->handle, index, data)
                           : CL(clSetKernelArg, function->handle, index, sizeof(cl_mem), NULL);
    function->set[index] = status ? (struct argument_words){0} : argument;
    return status;
}

struct job *run_check_argument(struct client *client, const struct message *message)
{
    const struct check_argument_fields *fields = &message->check_argument;
    struct function *function = object_find(client->executor, fields->function, KIND_FUNCTION);
    if (!function || fields->index >= function->argument_count || !argument_count(fields->argument))
        return reply(client, message, CL_INVALID_KERNEL);
    return reply(client, message,
                 set_argument(client->executor, NULL, function, (cl_uint)fields->index,
                              argument_at(fields->argument, 0), fields->values));
}

static cl_int launch(struct command *command, const struct launch_fields *fields)
{
    struct executor *executor = command->client->executor;
    struct function *function = object_find(executor, fields->function, KIND_FUNCTION);
    if (!function)
        return CL_INVALID_KERNEL;
    if (fields->dimensions - 1 > 2)
        return CL_INVALID_WORK_DIMENSION;
    if (argument_count(fields->arguments) != function->argument_count)
        return CL_INVALID_KERNEL_ARGS;
    cl_int status =
        function->build->context->svm.first ? svm_begin_launch(command, function) : CL_SUCCESS;
    for (cl_uint i = 0; i < function->argument_count && !status; i++)
        status = set_argument(executor, command, function, i, argument_at(fields->arguments, i),
                              fields->values);
    if (status)
        return status;
    bool has_offset = fields->offset[0] | fields->offset[1] | fields->offset[2];
    return ENQUEUE(command, clEnqueueNDRangeKernel, function->handle, (cl_uint)fields->dimensions,
                   has_offset ? fields->offset : NULL, fields->size,
                   fields->has_local ? fields->local : NULL);
}

struct job *run_launch(struct client *client, const struct message *message)
{
    struct command command;
    if (command_begin(&command, client, message))
        command_end(&command, launch(&command, &message->launch));
    return NULL;
}

static clGetKernelSubGroupInfoKHR_fn sub_group_query(const struct device *device)
{
    if (device->version < 210)
        return EXTENSION(device, clGetKernelSubGroupInfoKHR);
    cl_uint sub_groups = 0;
    CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_MAX_NUM_SUB_GROUPS, sub_groups);
    return sub_groups ? DRIVER(device->id)->clGetKernelSubGroupInfo : NULL;
}

struct job *run_sub_group_info(struct client *client, const struct message *message)
{
    const struct sub_group_info_fields *fields = &message->sub_group_info;
    struct function *function = object_find(client->executor, fields->function, KIND_FUNCTION);
    if (!function)
        return reply(client, message, CL_INVALID_KERNEL);
    const struct device *device = function->build->device;
    size_t input[3] = {0}, result[3] = {0}, size = 0;
    if (fields->input.size > sizeof(input))
        return reply(client, message, CL_INVALID_VALUE);
    if (fields->input.size)
        memcpy(input, fields->input.data, fields->input.size);
    clGetKernelSubGroupInfoKHR_fn query = sub_group_query(device);
    cl_int status = CL_INVALID_OPERATION;
    if (query)
        status = query(function->handle, device->id, (cl_uint)fields->param, fields->input.size,
                       fields->input.size ? input : NULL, MIN(fields->size, sizeof(result)), result,
                       &size);
    send_reply(client, message->tag,
               (struct reply_fields){status, .text = {result, MIN(size, sizeof(result))}});
    return NULL;
}
