/* Coarse-grain shared virtual memory. */
#include "shim/cl/allocation.h"
#include "shim/cl/hidden.h"
#include "shim/cl/kernel.h"
#include "shim/cl/launch.h"
#include "shim/cl/mapping.h"
#include "shim/queue/callback.h"

typedef void(CL_CALLBACK *free_fn)(cl_command_queue, cl_uint, void *[], void *);

static bool has_svm(cl_context context)
{
    return device_list_most(&context->devices, CL_DEVICE_SVM_CAPABILITIES);
}

static void *allocate(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment)
{
    if (!object_is(context, KIND_CONTEXT))
        return NULL;
    if (!has_svm(context) || flags & CL_MEM_SVM_FINE_GRAIN_BUFFER) {
        hidden_note_call(has_svm(context) ? "CL_MEM_SVM_FINE_GRAIN_BUFFER" : "clSVMAlloc");
        return NULL;
    }
    if (flags & ~KERNEL_ACCESS_FLAGS || flags & (flags - 1))
        return NULL;
    return allocation_new(context, 0, NULL, 0, size, alignment, NULL);
}

void *clSVMAlloc(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment)
{
    ENTER_CALL();
    return call.refused ? NULL : allocate(context, flags, size, alignment);
}

void clSVMFree(cl_context context, void *pointer)
{
    ENTER_CALL();
    if (!call.refused)
        allocation_free(context, pointer);
}

static cl_int begin(struct command *command, cl_command_queue queue, cl_command_type type,
                    cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    cl_int status = command_begin(command, queue, type, wait_count, waits, event);
    return status || has_svm(queue->context) ? status : CL_INVALID_OPERATION;
}

struct deferred_free {
    free_fn function;
    void *user_data;
    cl_uint count;
    void *pointers[];
};

static void CL_CALLBACK free_at_end(cl_event event, cl_int status, void *argument)
{
    struct deferred_free *order = argument;
    if (status == CL_COMPLETE && order->function)
        order->function(event->queue, order->count, order->pointers, order->user_data);
    for (cl_uint i = 0; status == CL_COMPLETE && !order->function && i < order->count; i++)
        clSVMFree(event->context, order->pointers[i]);
    free(order);
}

cl_int clEnqueueSVMFree(cl_command_queue queue, cl_uint count, void *pointers[], free_fn function,
                        void *user_data, cl_uint wait_count, const cl_event *waits,
                        cl_event *event_out)
{
    API_CALL();
    struct command command;
    cl_event event;
    cl_int status = begin(&command, queue, CL_COMMAND_SVM_FREE, wait_count, waits, &event);
    if (status || !count != !pointers)
        return status ? status : CL_INVALID_VALUE;
    struct deferred_free *order = malloc(sizeof(*order) + count * sizeof(*pointers));
    struct callback *callback = order ? callback_new(free_at_end, NULL, order) : NULL;
    status = callback ? command_submit_empty(&command) : CL_OUT_OF_HOST_MEMORY;
    if (status) {
        free(callback);
        free(order);
        return status;
    }
    *order = (struct deferred_free){function, user_data, count};
    for (cl_uint i = 0; i < count; i++)
        order->pointers[i] = pointers[i];
    event_add_callback(event, callback, &call);
    if (event_out)
        *event_out = event;
    else
        object_release(&call, event, KIND_EVENT);
    return CL_SUCCESS;
}

cl_int clEnqueueSVMMemcpy(cl_command_queue queue, cl_bool blocking, void *target,
                          const void *source, size_t size, cl_uint wait_count,
                          const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status = begin(&command, queue, CL_COMMAND_SVM_MEMCPY, wait_count, waits, event);
    command.blocking = blocking;
    return status ? status : allocation_copy(&command, target, source, size);
}

cl_int clEnqueueSVMMemFill(cl_command_queue queue, void *target, const void *pattern,
                           size_t pattern_size, size_t size, cl_uint wait_count,
                           const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status = begin(&command, queue, CL_COMMAND_SVM_MEMFILL, wait_count, waits, event);
    return status ? status
                  : allocation_fill(&command, target, (struct bytes){pattern, pattern_size}, size);
}

cl_int clEnqueueSVMMap(cl_command_queue queue, cl_bool blocking, cl_map_flags flags, void *pointer,
                       size_t size, cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    size_t offset;
    cl_int status = begin(&command, queue, CL_COMMAND_SVM_MAP, wait_count, waits, event);
    cl_mem memory = status ? NULL : allocation_find(queue->context, pointer, &offset);
    if (!memory || !size)
        return status ? status : CL_INVALID_VALUE;
    command.blocking = blocking;
    map_memory(&command, memory, flags, (size_t[3]){offset}, (size_t[3]){size, 1, 1}, &status);
    return status;
}

cl_int clEnqueueSVMUnmap(cl_command_queue queue, void *pointer, cl_uint wait_count,
                         const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    size_t offset;
    cl_int status = begin(&command, queue, CL_COMMAND_SVM_UNMAP, wait_count, waits, event);
    cl_mem memory = status ? NULL : allocation_find(queue->context, pointer, &offset);
    if (!memory)
        return status ? status : CL_INVALID_VALUE;
    /* PoCL and Intel take an unmap that has had no map. */
    return memory->mappings.first ? unmap_memory(&command, memory, pointer)
                                  : command_submit_empty(&command);
}

/* It is only a hint. */
cl_int clEnqueueSVMMigrateMem(cl_command_queue queue, cl_uint count, const void **pointers,
                              const size_t *sizes, cl_mem_migration_flags flags, cl_uint wait_count,
                              const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status = begin(&command, queue, CL_COMMAND_SVM_MIGRATE_MEM, wait_count, waits, event);
    if (status || !count || !pointers ||
        flags & ~(CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED))
        return status ? status : CL_INVALID_VALUE;
    for (cl_uint i = 0; i < count; i++) {
        size_t offset;
        cl_mem memory = allocation_find(queue->context, pointers[i], &offset);
        if (!memory || (sizes && sizes[i] > memory->size - offset))
            return CL_INVALID_VALUE;
    }
    return command_submit_empty(&command);
}

static cl_int check_kernel(cl_kernel kernel)
{
    return !object_is(kernel, KIND_KERNEL)     ? CL_INVALID_KERNEL
           : has_svm(kernel->program->context) ? CL_SUCCESS
                                               : CL_INVALID_OPERATION;
}

cl_int clSetKernelArgSVMPointer(cl_kernel kernel, cl_uint index, const void *pointer)
{
    API_CALL();
    size_t offset;
    cl_int status = check_kernel(kernel);
    if (status || index >= kernel->prototype->argument_count)
        return status ? status : CL_INVALID_ARG_INDEX;
    if (pointer && !allocation_find(kernel->program->context, pointer, &offset)) {
        hidden_note_call(__func__);
        return CL_INVALID_ARG_VALUE;
    }
    return set_pointer_argument(kernel, index, pointer);
}

/* Every kernel may reach every allocation, so there is nothing to keep. */
cl_int clSetKernelExecInfo(cl_kernel kernel, cl_kernel_exec_info param, size_t size,
                           const void *value)
{
    API_CALL();
    cl_int status = check_kernel(kernel);
    if (status)
        return status;
    bool has_usm =
        device_list_most(&kernel->program->devices, CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL);
    if (param == CL_KERNEL_EXEC_INFO_SVM_PTRS ||
        (has_usm && param == CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL))
        return (value || !size) && size % sizeof(void *) == 0 ? CL_SUCCESS : CL_INVALID_VALUE;
    if (!value || size != sizeof(cl_bool))
        return CL_INVALID_VALUE;
    if (param == CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM && *(const cl_bool *)value) {
        hidden_note_call(__func__);
        return CL_INVALID_OPERATION;
    }
    return param == CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM ||
                   (has_usm && param >= CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL &&
                    param <= CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL)
               ? CL_SUCCESS
               : CL_INVALID_VALUE;
}
