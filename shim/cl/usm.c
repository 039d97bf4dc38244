#include "shim/cl/usm.h"

#include "shim/cl/allocation.h"
#include "shim/queue/coherence.h"

#define EXTENSION "cl_intel_unified_shared_memory"
#define PLACEMENTS                                                                                 \
    (CL_MEM_ALLOC_INITIAL_PLACEMENT_DEVICE_INTEL | CL_MEM_ALLOC_INITIAL_PLACEMENT_HOST_INTEL)

static void add_extension(uint64_t text_key, uint64_t list_key)
{
    AUTO_BUFFER(text);
    AUTO_BUFFER(list);
    const cl_name_version entry = {CL_MAKE_VERSION(1, 0, 0), EXTENSION};
    const char *others = answers_get(&app.capabilities, text_key).data;
    buffer_printf(&text, "%s%s" EXTENSION "%c", others ?: "", others && *others ? " " : "", 0);
    buffer_add(&list, answers_get(&app.capabilities, list_key));
    buffer_add(&list, BYTES_OF(entry));
    if (!text.failed && !list.failed) {
        answers_put(&app.pointer_answers, text_key, buffer_bytes(&text));
        answers_put(&app.pointer_answers, list_key, buffer_bytes(&list));
    }
}

void describe_pointers(cl_device_id device)
{
    cl_uint index = device->index;
    cl_bitfield words[6] = {0}; /* the last is for system allocations */
    struct bytes given = answers_get(&app.capabilities, answer_key(CRANE_POINTERS, index));
    for (size_t i = 0; i < MIN(word_count(given), ARRAY_SIZE(words) - 1); i++)
        words[i] = word_at(given, i);
    if (!words[0])
        return;
    answers_put(&app.pointer_answers, answer_key(CL_DEVICE_SVM_CAPABILITIES, index),
                BYTES_OF(words[0]));
    if (!words[2])
        return;
    for (cl_uint i = 1; i < ARRAY_SIZE(words); i++)
        answers_put(&app.pointer_answers,
                    answer_key(CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL + i - 1, index),
                    BYTES_OF(words[i]));
    add_extension(answer_key(CL_DEVICE_EXTENSIONS, index),
                  answer_key(CL_DEVICE_EXTENSIONS_WITH_VERSION, index));
    if (!index)
        add_extension(CL_PLATFORM_EXTENSIONS, CL_PLATFORM_EXTENSIONS_WITH_VERSION);
}

static void *allocate(cl_context context, cl_uint type, cl_device_id device,
                      const cl_mem_properties_intel *properties, size_t size, cl_uint alignment,
                      cl_int *errcode)
{
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    if (device ? !device_list_has(&context->devices, device) : type == CL_MEM_TYPE_DEVICE_INTEL)
        return fail(errcode, CL_INVALID_DEVICE);
    cl_uint query = CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL + (type - CL_MEM_TYPE_HOST_INTEL);
    if (!device_list_most(&context->devices, query))
        return fail(errcode, CL_INVALID_OPERATION);
    cl_bitfield flags = 0;
    for (size_t i = 0; properties && properties[i]; i += 2) {
        flags = properties[i + 1];
        if (properties[i] != CL_MEM_ALLOC_FLAGS_INTEL || (flags & PLACEMENTS) == PLACEMENTS ||
            flags & ~(cl_bitfield)(PLACEMENTS | CL_MEM_ALLOC_WRITE_COMBINED_INTEL))
            return fail(errcode, CL_INVALID_PROPERTY);
    }
    return allocation_new(context, type, device, flags, size, alignment, errcode);
}

void *clHostMemAllocINTEL(cl_context context, const cl_mem_properties_intel *properties,
                          size_t size, cl_uint alignment, cl_int *errcode)
{
    API_CALL();
    return allocate(context, CL_MEM_TYPE_HOST_INTEL, NULL, properties, size, alignment, errcode);
}

void *clDeviceMemAllocINTEL(cl_context context, cl_device_id device,
                            const cl_mem_properties_intel *properties, size_t size,
                            cl_uint alignment, cl_int *errcode)
{
    API_CALL();
    return allocate(context, CL_MEM_TYPE_DEVICE_INTEL, device, properties, size, alignment,
                    errcode);
}

void *clSharedMemAllocINTEL(cl_context context, cl_device_id device,
                            const cl_mem_properties_intel *properties, size_t size,
                            cl_uint alignment, cl_int *errcode)
{
    API_CALL();
    return allocate(context, CL_MEM_TYPE_SHARED_INTEL, device, properties, size, alignment,
                    errcode);
}

cl_int clMemFreeINTEL(cl_context context, void *pointer)
{
    API_CALL();
    return object_is(context, KIND_CONTEXT) ? allocation_free(context, pointer)
                                            : CL_INVALID_CONTEXT;
}

cl_int clMemBlockingFreeINTEL(cl_context context, void *pointer)
{
    API_CALL();
    if (!object_is(context, KIND_CONTEXT))
        return CL_INVALID_CONTEXT;
    cl_int status = allocation_free(context, pointer);
    if (!status && pointer) {
        finish_all_queues(NEVER);
        coherence_pull();
    }
    return status;
}

cl_int clGetMemAllocInfoINTEL(cl_context context, const void *pointer, cl_mem_info_intel param,
                              size_t capacity, void *value, size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(context, KIND_CONTEXT))
        return CL_INVALID_CONTEXT;
    size_t offset;
    cl_mem memory = allocation_find(context, pointer, &offset);
    bool is_usm = memory && memory->allocation->type && offset < memory->size;
    struct allocation found =
        is_usm ? *memory->allocation : (struct allocation){.type = CL_MEM_TYPE_UNKNOWN_INTEL};
    switch (param) {
    case CL_MEM_ALLOC_TYPE_INTEL:
        return info_value(info, cl_uint, found.type);
    case CL_MEM_ALLOC_BASE_PTR_INTEL:
        return info_value(info, uintptr_t, found.range.first);
    case CL_MEM_ALLOC_SIZE_INTEL:
        return info_value(info, size_t, found.range.last - found.range.first);
    case CL_MEM_ALLOC_DEVICE_INTEL:
        return info_value(info, cl_device_id, found.device);
    case CL_MEM_ALLOC_FLAGS_INTEL:
        return info_value(info, cl_bitfield, found.flags);
    default:
        return CL_INVALID_VALUE;
    }
}

cl_int clEnqueueMemcpyINTEL(cl_command_queue queue, cl_bool blocking, void *target,
                            const void *source, size_t size, cl_uint wait_count,
                            const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_MEMCPY_INTEL, wait_count, waits, event);
    command.blocking = blocking;
    return status ? status : allocation_copy(&command, target, source, size);
}

cl_int clEnqueueMemFillINTEL(cl_command_queue queue, void *target, const void *pattern,
                             size_t pattern_size, size_t size, cl_uint wait_count,
                             const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_MEMFILL_INTEL, wait_count, waits, event);
    return status ? status
                  : allocation_fill(&command, target, (struct bytes){pattern, pattern_size}, size);
}

cl_int clEnqueueMemsetINTEL(cl_command_queue queue, void *target, cl_int value, size_t size,
                            cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    return clEnqueueMemFillINTEL(queue, target, &(cl_uchar){(cl_uchar)value}, 1, size, wait_count,
                                 waits, event);
}

static cl_int enqueue_hint(cl_command_queue queue, cl_command_type type, const void *pointer,
                           cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    struct command command;
    cl_int status = command_begin(&command, queue, type, wait_count, waits, event);
    return status ? status : pointer ? command_submit_empty(&command) : CL_INVALID_VALUE;
}

cl_int clEnqueueMigrateMemINTEL(cl_command_queue queue, const void *pointer, size_t size,
                                cl_mem_migration_flags flags, cl_uint wait_count,
                                const cl_event *waits, cl_event *event)
{
    API_CALL();
    (void)size, (void)flags;
    return enqueue_hint(queue, CL_COMMAND_MIGRATEMEM_INTEL, pointer, wait_count, waits, event);
}

cl_int clEnqueueMemAdviseINTEL(cl_command_queue queue, const void *pointer, size_t size,
                               cl_mem_advice_intel advice, cl_uint wait_count,
                               const cl_event *waits, cl_event *event)
{
    API_CALL();
    (void)size, (void)advice;
    return enqueue_hint(queue, CL_COMMAND_MEMADVISE_INTEL, pointer, wait_count, waits, event);
}

void *usm_function(const char *name)
{
#define ENTRY(function) {#function, function}
    static const struct {
        const char *name;
        void *address;
    } functions[] = {
        ENTRY(clHostMemAllocINTEL),     ENTRY(clDeviceMemAllocINTEL),
        ENTRY(clSharedMemAllocINTEL),   ENTRY(clMemFreeINTEL),
        ENTRY(clMemBlockingFreeINTEL),  ENTRY(clGetMemAllocInfoINTEL),
        ENTRY(clEnqueueMemcpyINTEL),    ENTRY(clEnqueueMemFillINTEL),
        ENTRY(clEnqueueMemsetINTEL),    ENTRY(clEnqueueMigrateMemINTEL),
        ENTRY(clEnqueueMemAdviseINTEL), {"clSetKernelArgMemPointerINTEL", clSetKernelArgSVMPointer},
    };
    if (!answers_number(&app.pointer_answers, CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL))
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
        if (!strcmp(name, functions[i].name))
            return functions[i].address;
    }
    return NULL;
}
