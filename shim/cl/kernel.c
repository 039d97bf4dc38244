#include "shim/cl/kernel.h"

#include "shim/cl/function.h"
#include "shim/cl/launch.h"
#include "shim/remote/connection.h"

static void destroy_kernel(struct object *object)
{
    cl_kernel kernel = (cl_kernel)object;
    kernel->program->kernels--;
    free(kernel->arguments);
    buffer_free(&kernel->values);
}

static cl_int attach_functions(cl_kernel kernel, const char *name)
{
    for (size_t i = 0; i < app.device_count; i++) {
        struct build *build = kernel->program->builds[i];
        if (!build_is_executable(build))
            continue;
        cl_int status = find_function(build, name, &kernel->functions[i]);
        if (status)
            return status;
        if (!kernel->prototype)
            kernel->prototype = kernel->functions[i];
        if (kernel->functions[i]->argument_count != kernel->prototype->argument_count)
            return CL_INVALID_KERNEL_DEFINITION;
    }
    if (!kernel->prototype)
        return CL_INVALID_PROGRAM_EXECUTABLE;
    cl_uint count = kernel->unset = kernel->prototype->argument_count;
    kernel->arguments = calloc(count + 1, sizeof(*kernel->arguments) + sizeof(*kernel->signatures));
    if (!kernel->arguments)
        return CL_OUT_OF_HOST_MEMORY;
    kernel->signatures = (uint64_t *)(kernel->arguments + count);
    return CL_SUCCESS;
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *errcode)
{
    if (program->building)
        return fail(errcode, CL_INVALID_PROGRAM_EXECUTABLE);
    cl_kernel kernel = object_new(KIND_KERNEL, sizeof(*kernel), program, destroy_kernel);
    if (!kernel)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    kernel->program = program;
    program->kernels++;
    return object_hand_over(kernel, attach_functions(kernel, name), errcode);
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *errcode)
{
    API_CALL();
    if (!object_is(program, KIND_PROGRAM))
        return fail(errcode, CL_INVALID_PROGRAM);
    return name ? create_kernel(program, name, errcode) : fail(errcode, CL_INVALID_VALUE);
}

cl_int clCreateKernelsInProgram(cl_program program, cl_uint capacity, cl_kernel *kernels,
                                cl_uint *count_out)
{
    API_CALL();
    if (!object_is(program, KIND_PROGRAM))
        return CL_INVALID_PROGRAM;
    const struct build *build = program_executable(program);
    if (!build)
        return CL_INVALID_PROGRAM_EXECUTABLE;
    AUTO_FREE char *names = strdup(build_kernel_names(build));
    if (!names)
        return CL_OUT_OF_HOST_MEMORY;
    cl_uint count = count_kernel_names(names);
    if (kernels && capacity < count)
        return CL_INVALID_VALUE;

    char *rest = names;
    for (cl_uint i = 0; kernels && i < count; i++) {
        cl_int status;
        kernels[i] = create_kernel(program, strtok_r(rest, ";", &rest), &status);
        if (status) {
            while (i--)
                object_release(&call, kernels[i], KIND_KERNEL);
            return status;
        }
    }
    if (count_out)
        *count_out = count;
    return CL_SUCCESS;
}

cl_kernel clCloneKernel(cl_kernel original, cl_int *errcode)
{
    API_CALL();
    if (!object_is(original, KIND_KERNEL))
        return fail(errcode, CL_INVALID_KERNEL);
    cl_kernel clone = create_kernel(original->program, original->prototype->name, errcode);
    if (!clone)
        return NULL;
    size_t count = clone->prototype->argument_count;
    memcpy(clone->arguments, original->arguments, count * sizeof(*clone->arguments));
    memcpy(clone->signatures, original->signatures, count * sizeof(*clone->signatures));
    clone->unset = original->unset;
    clone->tries_memory = original->tries_memory;
    clone->values_have_addresses = original->values_have_addresses;
    clone->signature = original->signature;
    buffer_add(&clone->values, buffer_bytes(&original->values));
    return object_hand_over(clone, clone->values.failed ? CL_OUT_OF_HOST_MEMORY : 0, errcode);
}

cl_int clRetainKernel(cl_kernel kernel)
{
    API_CALL();
    return object_retain(kernel, KIND_KERNEL);
}

cl_int clReleaseKernel(cl_kernel kernel)
{
    API_CALL();
    return object_release(&call, kernel, KIND_KERNEL);
}

cl_int clGetKernelInfo(cl_kernel kernel, cl_kernel_info param, size_t capacity, void *value,
                       size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(kernel, KIND_KERNEL))
        return CL_INVALID_KERNEL;
    switch (param) {
    case CL_KERNEL_FUNCTION_NAME:
        return info_text(info, kernel->prototype->name);
    case CL_KERNEL_NUM_ARGS:
        return info_value(info, cl_uint, kernel->prototype->argument_count);
    case CL_KERNEL_REFERENCE_COUNT:
        return info_references(info, &kernel->object);
    case CL_KERNEL_CONTEXT:
        return info_value(info, cl_context, kernel->program->context);
    case CL_KERNEL_PROGRAM:
        return info_value(info, cl_program, kernel->program);
    case CL_KERNEL_ATTRIBUTES:
        return info_text(info, answers_get(&kernel->prototype->answers, param).data);
    default:
        return CL_INVALID_VALUE;
    }
}

/* Crane always builds with argument info. PoCL withholds it if there are options, and not that. */
static bool withholds_argument_info(const struct build *build)
{
    return build->options && !strstr(build->options, "-cl-kernel-arg-info") &&
           is_pocl(answers_get(&app.capabilities, CL_PLATFORM_NAME).data);
}

cl_int clGetKernelArgInfo(cl_kernel kernel, cl_uint index, cl_kernel_arg_info param,
                          size_t capacity, void *value, size_t *size)
{
    API_CALL();
    if (!object_is(kernel, KIND_KERNEL))
        return CL_INVALID_KERNEL;
    if (index >= kernel->prototype->argument_count)
        return CL_INVALID_ARG_INDEX;
    if (param < CL_KERNEL_ARG_ADDRESS_QUALIFIER || param > CL_KERNEL_ARG_NAME)
        return CL_INVALID_VALUE;
    if (withholds_argument_info(kernel->prototype->build))
        return CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
    struct bytes answer = answers_get(&kernel->prototype->answers, answer_key(param, index));
    return answer.data ? info_bytes((struct info){capacity, value, size}, answer)
                       : CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
}

/* The device may be left out if there is only one. */
static cl_int function_on(cl_kernel kernel, cl_device_id device, struct function **function)
{
    if (!object_is(kernel, KIND_KERNEL))
        return CL_INVALID_KERNEL;
    const struct device_list *list = &kernel->program->devices;
    if (!device && list->count == 1)
        device = list->devices[0];
    *function = device && device_list_has(list, device) ? kernel->functions[device->index] : NULL;
    return *function ? CL_SUCCESS : CL_INVALID_DEVICE;
}

/* Apps take a GPU's for its lock-step width, so in a pool it must hold on every member. */
static size_t preferred_multiple(cl_device_id device, size_t own)
{
    size_t width = device_number(device, CRANE_PORTABLE_WIDTH);
    bool is_gpu = device_number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU;
    return width && is_gpu ? MIN(own, width) : own;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info param, size_t capacity, void *value,
                                size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    struct function *function;
    cl_int status = function_on(kernel, device, &function);
    if (status)
        return status;
    size_t own = answers_number(&function->answers, param), limit = function->work_group_size;
    switch (param) {
    case CL_KERNEL_WORK_GROUP_SIZE:
        /* The app may launch with this at any later time. */
        note_usage(function, param, (struct usage_fields){.promised = limit});
        return info_value(info, size_t, limit);
    case CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE:
        return info_value(info, size_t,
                          preferred_multiple(function->build->device, MIN(own, limit)));
    case CL_KERNEL_LOCAL_MEM_SIZE:
        return info_value(info, cl_ulong, own + kernel_local_arguments(kernel));
    case CL_KERNEL_COMPILE_WORK_GROUP_SIZE:
    case CL_KERNEL_PRIVATE_MEM_SIZE:
        return info_answer(info, &function->answers, param);
    default:
        return CL_INVALID_VALUE;
    }
}

/* Before OpenCL 2.1 they are an extension, and the device has no answer to this query. */
static bool lacks_sub_groups(cl_device_id device)
{
    uint64_t key = answer_key(CL_DEVICE_MAX_NUM_SUB_GROUPS, device->index);
    return answers_get(&app.capabilities, key).size && !answers_number(&app.capabilities, key);
}

cl_int clGetKernelSubGroupInfo(cl_kernel kernel, cl_device_id device,
                               cl_kernel_sub_group_info param, size_t input_size, const void *input,
                               size_t capacity, void *value, size_t *size)
{
    API_CALL();
    struct function *function;
    cl_int status = function_on(kernel, device, &function);
    if (status || lacks_sub_groups(function->build->device))
        return status ? status : CL_INVALID_OPERATION;
    AUTO_BUFFER(answer);
    struct sub_group_info_fields query = {
        .param = param,
        .size = value ? capacity : sizeof(size_t[3]),
        .input = {input, input ? input_size : 0},
    };
    object_ref(kernel);
    status = ask_sub_group_info(function, query, false, &answer);
    object_unref(kernel);
    return status ? status
                  : info_bytes((struct info){capacity, value, size}, buffer_bytes(&answer));
}

cl_int clGetKernelSubGroupInfoKHR(cl_kernel kernel, cl_device_id device,
                                  cl_kernel_sub_group_info param, size_t input_size,
                                  const void *input, size_t capacity, void *value, size_t *size)
{
    return clGetKernelSubGroupInfo(kernel, device, param, input_size, input, capacity, value, size);
}
