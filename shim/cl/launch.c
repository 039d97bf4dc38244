#include "shim/cl/launch.h"

#include "shim/cl/function.h"
#include "shim/cl/kernel.h"
#include "shim/cl/memory.h"
#include "shim/remote/connection.h"
#include "shim/remote/validation.h"

/* No device takes more than a few KiB of arguments. */
#define MAX_VALUE_SIZE ((size_t)1 << 20)

struct setting {
    struct argument_words words;
    uint64_t traits; /* whatever else about it a driver's validation may turn on */
    bool certain;    /* no driver would refuse it */
    bool untried;
};

static cl_int read_memory(enum argument parameter, size_t size, void *handle,
                          struct setting *setting)
{
    cl_mem memory = handle;
    if (size != sizeof(cl_mem))
        return CL_INVALID_ARG_SIZE;
    if (memory ? !object_is(memory, KIND_MEMORY) : parameter == ARGUMENT_IMAGE)
        return CL_INVALID_MEM_OBJECT;
    bool image = memory && is_image(memory);
    bool read_only = parameter == ARGUMENT_READ_ONLY || (image && memory->flags & CL_MEM_READ_ONLY);
    *setting = (struct setting){
        {read_only ? ARGUMENT_READ_ONLY : ARGUMENT_MEMORY, size, memory ? memory->object.id : 0},
        .certain = !image && parameter != ARGUMENT_IMAGE,
        .untried = memory && memory->root->untried,
    };
    if (image) {
        memcpy(&setting->traits, &memory->format, sizeof(memory->format));
        setting->traits = hash_mix(hash_mix(setting->traits, memory->type), memory->flags);
    } else if (memory && parameter == ARGUMENT_READ_ONLY) {
        /* Constant memory is small, and the launch fails if the buffer does not fit. */
        setting->traits = memory->size > ((size_t)16 << 10) ? memory->size : 0;
    }
    return CL_SUCCESS;
}

static bool may_be_sampler(const struct function *function, cl_uint index)
{
    /* A typedef can hide a sampler, but not behind the name of a built-in type. */
    const char *type =
        answers_get(&function->answers, answer_key(CL_KERNEL_ARG_TYPE_NAME, index)).data;
    static const char *const built_in[] = {"long", "ulong", "double", "int2", "uint2", "float2"};
    for (size_t i = 0; type && i < ARRAY_SIZE(built_in); i++) {
        if (!strcmp(type, built_in[i]))
            return false;
    }
    return true;
}

/* The prototype says what the bytes mean. Only where it does not are they tried as a handle. */
static cl_int read_setting(const struct function *function, cl_uint index, size_t size,
                           const void *value, struct setting *setting)
{
    enum argument parameter = function->kinds[index];
    void *handle = NULL;
    if (value && size == sizeof(handle))
        memcpy(&handle, value, sizeof(handle));

    switch (parameter) {
    case ARGUMENT_LOCAL:
        *setting = (struct setting){{ARGUMENT_LOCAL, MIN(size, UINT32_MAX)}, .certain = size};
        return value ? CL_INVALID_ARG_VALUE : CL_SUCCESS;
    case ARGUMENT_MEMORY:
    case ARGUMENT_READ_ONLY:
        return read_memory(parameter, size, handle, setting);
    default:
        break;
    }
    if (!value)
        return CL_INVALID_ARG_VALUE;
    if (parameter == ARGUMENT_IMAGE || (parameter == ARGUMENT_UNKNOWN && handle &&
                                        object_is(handle, KIND_MEMORY) && is_image(handle)))
        return read_memory(ARGUMENT_IMAGE, size, handle, setting);
    if (handle && object_is(handle, KIND_SAMPLER) && may_be_sampler(function, index)) {
        *setting = (struct setting){{ARGUMENT_SAMPLER, size, ((struct object *)handle)->id}};
        return CL_SUCCESS;
    }
    if (parameter == ARGUMENT_SAMPLER)
        return size == sizeof(handle) ? CL_INVALID_SAMPLER : CL_INVALID_ARG_SIZE;
    *setting = (struct setting){{ARGUMENT_VALUE, size}};
    if (size <= sizeof(setting->words.value))
        memcpy(&setting->words.value, value, size);
    return size <= MAX_VALUE_SIZE ? CL_SUCCESS : CL_INVALID_ARG_SIZE;
}

static bool is_long_value(struct argument_words argument)
{
    return argument.kind == ARGUMENT_VALUE && argument.size > sizeof(argument.value);
}

static cl_int check_setting(const struct function *function, cl_uint index,
                            const struct setting *setting, uint64_t signature, const void *value)
{
    signature = hash_mix(signature, function->record->id);
    if (setting->certain || is_validated(signature))
        return CL_SUCCESS;
    struct bytes values = {value, is_long_value(setting->words) ? setting->words.size : 0};
    struct message message = {
        OP_CHECK_ARGUMENT,
        .check_argument = {function->record->id, index, BYTES_OF(setting->words), values},
    };
    return stream_or_ask(&message, signature);
}

static void store_setting(cl_kernel kernel, cl_uint index, struct argument_words words,
                          uint64_t signature)
{
    kernel->unset -= kernel->arguments[index].kind == ARGUMENT_UNSET;
    kernel->arguments[index] = words;
    kernel->signature ^= kernel->signatures[index] ^ signature;
    kernel->signatures[index] = signature;
}

/* It is kept for good, since an app that has done this once will do it again. */
static void note_address_in_value(cl_kernel kernel)
{
    kernel->values_have_addresses = true;
    if (app.address_in_value)
        return;
    struct address_in_value_fields record = {new_id(), text_bytes(kernel->prototype->name)};
    app.address_in_value =
        record_new(record.id, &(struct message){OP_ADDRESS_IN_VALUE, .address_in_value = record});
}

cl_int set_pointer_argument(cl_kernel kernel, cl_uint index, const void *pointer)
{
    enum argument parameter = kernel->prototype->kinds[index];
    if (parameter != ARGUMENT_MEMORY && parameter != ARGUMENT_READ_ONLY &&
        parameter != ARGUMENT_UNKNOWN)
        return CL_INVALID_ARG_VALUE;
    struct argument_words words = {ARGUMENT_POINTER, sizeof(pointer), (uintptr_t)pointer};
    store_setting(kernel, index, words, hash_mix((uint64_t)index << 8 | ARGUMENT_POINTER, 0));
    return CL_SUCCESS;
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    API_CALL();
    struct setting setting;
    if (!object_is(kernel, KIND_KERNEL))
        return CL_INVALID_KERNEL;
    if (index >= kernel->prototype->argument_count)
        return CL_INVALID_ARG_INDEX;
    cl_int status = read_setting(kernel->prototype, index, size, value, &setting);
    if (status)
        return status;
    uint64_t signature =
        hash_mix(hash_mix((uint64_t)index << 8 | setting.words.kind, setting.traits), size);
    status = check_setting(kernel->prototype, index, &setting, signature, value);
    if (status)
        return status;

    struct argument_words *argument = &kernel->arguments[index];
    if (is_long_value(setting.words)) {
        bool has_room = is_long_value(*argument) && argument->size >= size;
        if (!has_room && !buffer_reserve(&kernel->values, size))
            return CL_OUT_OF_HOST_MEMORY;
        setting.words.value = has_room ? argument->value : kernel->values.size;
        kernel->values.size += has_room ? 0 : size;
        memcpy(kernel->values.data + setting.words.value, value, size);
    }
    if (app.allocations.tree && setting.words.kind == ARGUMENT_VALUE &&
        address_set_search(&app.allocations, (struct bytes){value, size}))
        note_address_in_value(kernel);
    kernel->tries_memory |= setting.untried;
    store_setting(kernel, index, setting.words, signature);
    return CL_SUCCESS;
}

size_t kernel_local_arguments(cl_kernel kernel)
{
    size_t total = 0;
    for (cl_uint i = 0; i < kernel->prototype->argument_count; i++) {
        if (kernel->arguments[i].kind == ARGUMENT_LOCAL)
            total += kernel->arguments[i].size;
    }
    return total;
}

static cl_int check_work_group(const struct function *function, const struct launch_fields *launch,
                               bool uneven)
{
    cl_device_id device = function->build->device;
    size_t items = 1;
    for (size_t i = 0; i < 3; i++) {
        if (!launch->local[i] || __builtin_mul_overflow(items, launch->local[i], &items) ||
            (function->required_local[0] && launch->local[i] != function->required_local[i]))
            return CL_INVALID_WORK_GROUP_SIZE;
    }
    size_t limit = device->work_group_limits[function->required_local[0] != 0];
    if (items > MAX(limit, function->work_group_size) ||
        (uneven && !device_number(device, CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT)))
        return CL_INVALID_WORK_GROUP_SIZE;
    for (size_t i = 0; i < 3; i++) {
        if (launch->local[i] > device->max_work_items[i])
            return CL_INVALID_WORK_ITEM_SIZE;
    }
    return CL_SUCCESS;
}

/* The sizes are not part of the signature, but whether they are unusual in some way is. */
static void judge_range(struct command *command, const struct function *function,
                        uint64_t signature)
{
    const struct launch_fields *launch = &command->message.launch;
    bool uneven = false, empty = false, shifted = false;
    size_t reach = 0;
    for (size_t i = 0; i < launch->dimensions; i++) {
        size_t size = launch->size[i], local = launch->local[i], end;
        if (__builtin_add_overflow(launch->offset[i], size, &end))
            command->suspect = CL_INVALID_GLOBAL_OFFSET;
        uneven |= local > 1 && (local & (local - 1) ? size % local : size & (local - 1));
        empty |= !size;
        reach |= end;
        shifted |= launch->offset[i];
        signature = hash_mix(signature, local);
    }
    /* A 32-bit device refuses what its size_t cannot hold, and some drivers count in an int. */
    bool wide = reach > INT32_MAX, wider = reach > UINT32_MAX;
    unsigned unusual = uneven << 1 | empty << 2 | wide << 3 | shifted << 4 | wider << 5;
    signature = hash_mix(hash_mix(signature, function->record->id), unusual | launch->has_local);
    /* A required size must divide the range even where the app gives none. */
    for (size_t i = 0; function->required_local[0] && i < launch->dimensions; i++)
        signature = hash_mix(signature, launch->size[i] % function->required_local[i] != 0);
    command->signature = signature;

    if (!launch->has_local || command->suspect)
        return;
    /* A driver that has run a work-group beyond its limits runs it again. */
    cl_int objection = check_work_group(function, launch, uneven);
    if (objection && !is_validated(signature) && !map_get(&function->usage, signature)) {
        command->suspect = objection;
        command->signature_decides = true;
    }
}

static void note_launch(cl_kernel kernel, struct function *function,
                        const struct launch_fields *launch, uint64_t signature)
{
    static uint64_t launches;
    struct record *known = map_get(&function->usage, signature);
    if (known) {
        known->used = ++launches;
        return;
    }
    struct usage_fields usage = {.dimensions = launch->dimensions,
                                 .has_local = launch->has_local,
                                 .local_memory = kernel_local_arguments(kernel)};
    memcpy(usage.offset, launch->offset, sizeof(usage.offset));
    memcpy(usage.size, launch->size, sizeof(usage.size));
    memcpy(usage.local, launch->local, sizeof(usage.local));
    AUTO_BUFFER(sizes);
    for (cl_uint i = 0; i < function->argument_count; i++) {
        struct argument_words argument = kernel->arguments[i];
        buffer_add_word(&sizes, argument.kind == ARGUMENT_VALUE ? argument.size : 0);
        cl_mem constant =
            function->kinds[i] == ARGUMENT_READ_ONLY ? map_get(&app.by_id, argument.value) : NULL;
        if (constant)
            usage.constant_size = MAX(usage.constant_size, constant->size);
    }
    usage.argument_sizes = buffer_bytes(&sizes);
    /* What a sub-group function gives depends on this size, even if the app never asks for it. */
    if (note_usage(function, signature, usage) && function->may_use_sub_groups && app.connection) {
        AUTO_BUFFER(answer);
        struct sub_group_info_fields query = {
            .param = CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE,
            .size = sizeof(size_t),
            .input = {usage.local, usage.dimensions * sizeof(size_t)},
        };
        /* The driver picks the work-group, and may make it as large as it likes. */
        size_t largest = answers_number(&function->answers, CL_KERNEL_WORK_GROUP_SIZE);
        if (!usage.has_local)
            query.input = BYTES_OF(largest);
        ask_sub_group_info(function, query, true, &answer);
    }
}

static cl_int launch(struct command *command, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *size, const size_t *local)
{
    if (!object_is(kernel, KIND_KERNEL))
        return CL_INVALID_KERNEL;
    if (kernel->program->context != command->queue->context)
        return CL_INVALID_CONTEXT;
    struct function *function = kernel->functions[command->queue->device->index];
    if (!function)
        return CL_INVALID_PROGRAM_EXECUTABLE;
    if (dimensions < 1 || dimensions > 3)
        return CL_INVALID_WORK_DIMENSION;
    if (!size)
        return CL_INVALID_GLOBAL_WORK_SIZE;
    if (kernel->unset)
        return CL_INVALID_KERNEL_ARGS;
    size_t limit = command->queue->device->local_memory_limit;
    if (limit && answers_number(&function->answers, CL_KERNEL_LOCAL_MEM_SIZE) +
                         kernel_local_arguments(kernel) >
                     limit)
        return CL_OUT_OF_RESOURCES;
    if (command->queue->device->first_unchecked_build && function_lacks_width(function))
        return CL_OUT_OF_RESOURCES;

    struct launch_fields *fields = &command->message.launch;
    command->message.op = OP_LAUNCH;
    *fields = (struct launch_fields){
        .function = function->record->id,
        .dimensions = dimensions,
        .has_local = local != NULL,
        .size = {1, 1, 1},
        .local = {1, 1, 1},
        .arguments = {kernel->arguments, function->argument_count * sizeof(*kernel->arguments)},
        .values = buffer_bytes(&kernel->values),
        .values_have_addresses = kernel->values_have_addresses,
    };
    for (cl_uint i = 0; i < dimensions; i++) {
        fields->offset[i] = offset ? offset[i] : 0;
        fields->size[i] = size[i];
        fields->local[i] = local ? local[i] : 1;
    }
    judge_range(command, function, kernel->signature + kernel->values_have_addresses);
    command->tries_memory = kernel->tries_memory;
    command->label = function->name;
    command->keeps = &function->build->object;

    object_ref(kernel);
    cl_int status = command_submit(command);
    if (!status)
        kernel->tries_memory = false;
    if (!status && function->last_signature != command->signature) {
        function->last_signature = command->signature;
        note_launch(kernel, function, fields, command->signature);
    }
    object_unref(kernel);
    return status;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                              const size_t *offset, const size_t *size, const size_t *local,
                              cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_NDRANGE_KERNEL, wait_count, waits, event);
    return status ? status : launch(&command, kernel, dimensions, offset, size, local);
}

cl_int clEnqueueTask(cl_command_queue queue, cl_kernel kernel, cl_uint wait_count,
                     const cl_event *waits, cl_event *event)
{
    API_CALL();
    const size_t one = 1;
    struct command command;
    cl_int status = command_begin(&command, queue, CL_COMMAND_TASK, wait_count, waits, event);
    return status ? status : launch(&command, kernel, 1, NULL, &one, &one);
}
