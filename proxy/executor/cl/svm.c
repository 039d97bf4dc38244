#include "proxy/executor/cl/svm.h"

#include <sys/mman.h>
#include <unistd.h>

#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"

/* The driver's memory, from when the app is offered its address until a buffer takes it. */
struct reservation {
    struct object object;
    void *pointer;
};

static cl_device_svm_capabilities svm_capabilities(const struct device *device)
{
    cl_device_svm_capabilities capabilities = 0;
    if (device->version >= 200)
        CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_SVM_CAPABILITIES, capabilities);
    return capabilities;
}

bool device_has_svm(const struct device *device)
{
    return svm_capabilities(device) & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
}

/* PoCL's CPU devices do, even in the versions that do not claim system SVM. */
bool device_takes_any_address(const struct device *device)
{
    return device->type & CL_DEVICE_TYPE_CPU && device_has_svm(device) &&
           (svm_capabilities(device) & CL_DEVICE_SVM_FINE_GRAIN_SYSTEM ||
            is_pocl(device->platform_name));
}

/* The app maps whole pages, so the padding keeps any two allocations out of the same one. */
static void *allocate(const struct context *context, size_t size, size_t alignment)
{
    if (!device_has_svm(context->device))
        return NULL;
    return CL(clSVMAlloc, context->handle, CL_MEM_READ_WRITE, size + 1 + (size_t)getpagesize(),
              (cl_uint)MAX(alignment, sizeof(cl_ulong16)));
}

static void destroy_reservation(struct executor *executor, struct object *object)
{
    (void)executor;
    struct reservation *reservation = (struct reservation *)object;
    if (reservation->pointer)
        CL(clSVMFree, ((struct context *)object->parent)->handle, reservation->pointer);
}

struct job *run_reserve_address(struct client *client, const struct message *message)
{
    const struct reserve_address_fields *fields = &message->reserve_address;
    struct context *context = object_find(client->executor, fields->context, KIND_CONTEXT);
    if (!context || context->takes_any_address)
        return reply(client, message, context ? CL_SUCCESS : CL_INVALID_CONTEXT);
    struct reservation *reservation =
        object_new(KIND_RESERVATION, sizeof(*reservation), context, destroy_reservation);
    if (!reservation)
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);
    void *pointer = reservation->pointer = allocate(context, fields->size, fields->alignment);
    cl_int status = object_add(client->executor, reservation, fields->id,
                               pointer ? CL_SUCCESS : CL_MEM_OBJECT_ALLOCATION_FAILURE);
    send_reply(client, message->tag, (struct reply_fields){status, (uintptr_t)pointer});
    return NULL;
}

static bool is_displaced(const struct svm *svm)
{
    return svm->on_device.first != svm->in_app.first;
}

/* Takes the driver's memory. */
static bool note_chosen(struct svm *svm, void *pointer)
{
    struct executor *executor = svm->executor;
    svm->on_device =
        (struct address_range){(uintptr_t)pointer, (uintptr_t)pointer + svm->memory->size};
    executor->address_counts.chosen++;
    executor->address_counts.displaced += is_displaced(svm);
    return !is_displaced(svm) || (address_set_add(&executor->displaced_in_app, &svm->displaced) &&
                                  address_set_add(&executor->displaced_on_device, &svm->on_device));
}

cl_int svm_attach(struct executor *executor, struct memory *memory,
                  const struct create_buffer_fields *fields)
{
    struct address_range range = {fields->address, fields->address + fields->size};
    struct svm *svm = memory->svm = malloc(sizeof(*svm));
    if (!svm)
        return CL_OUT_OF_HOST_MEMORY;
    *svm = (struct svm){.executor = executor,
                        .memory = memory,
                        .in_app = range,
                        .displaced = range,
                        .alignment = fields->alignment,
                        .is_borrowed = fields->host && memory->context->takes_any_address};
    list_append(&memory->context->svm, &svm->node);
    if (range.last < range.first || !address_set_add(&executor->app_addresses, &svm->in_app))
        return CL_INVALID_HOST_PTR;
    struct reservation *reservation = object_find(executor, fields->reservation, KIND_RESERVATION);
    void *pointer = reservation ? reservation->pointer : NULL;
    if (pointer)
        reservation->pointer = NULL;
    return !pointer || note_chosen(svm, pointer) ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
}

void *svm_acquire(struct svm *svm)
{
    struct context *context = svm->memory->context;
    context->svm_changes++;
    if (context->takes_any_address) {
        if (!svm->is_borrowed && !svm->is_mapped)
            svm->is_mapped = pages_map(svm->in_app, PROT_READ | PROT_WRITE);
        if (svm->is_borrowed || svm->is_mapped)
            svm->on_device = svm->in_app;
    } else if (!svm->on_device.first) {
        void *pointer = allocate(context, svm->memory->size, svm->alignment);
        if (!pointer || !note_chosen(svm, pointer))
            return NULL;
    }
    return (void *)svm->on_device.first;
}

void svm_release(struct svm *svm)
{
    struct executor *executor = svm->executor;
    struct context *context = svm->memory->context;
    if (!svm->on_device.first)
        return;
    /* The driver counts no references to such memory, and a migrator may be reading it. */
    finish_queue(context, context->own_queue);
    if (svm->is_mapped) {
        pages_discard(svm->in_app);
    } else if (!svm->is_borrowed) {
        CL(clSVMFree, context->handle, (void *)svm->on_device.first);
        executor->address_counts.chosen--;
        executor->address_counts.displaced -= is_displaced(svm);
        address_set_remove(&executor->displaced_in_app, &svm->displaced);
        address_set_remove(&executor->displaced_on_device, &svm->on_device);
    }
    svm->on_device = (struct address_range){0};
    context->svm_changes++;
}

void svm_detach(struct memory *memory)
{
    struct svm *svm = memory->svm;
    /* A shim releases SVM only after the commands that may use it. One that has gone does not. */
    list_for_each (struct queue, queue, &svm->executor->queues) {
        if (!svm->executor->owner && queue->context == memory->context)
            finish_queue(queue->context, queue->handle);
    }
    svm_release(svm);
    if (svm->is_mapped)
        pages_unmap(svm->in_app);
    address_set_remove(&svm->executor->app_addresses, &svm->in_app);
    list_remove(&memory->context->svm, &svm->node);
    free(svm);
}

void *svm_translate(const struct executor *executor, uint64_t address)
{
    struct address_range *range = address_set_find(&executor->app_addresses, address);
    const struct svm *svm = range ? container_of(range, struct svm, in_app) : NULL;
    return svm ? (void *)(svm->on_device.first + (address - range->first)) : NULL;
}

/* Apps name fewer than their kernels reach, where their own driver does not mind. */
static cl_int declare_reachable(const struct context *context, const struct function *function)
{
    AUTO_BUFFER(pointers);
    list_for_each (struct svm, svm, &context->svm)
        buffer_add_word(&pointers, svm->on_device.first);
    return pointers.failed ? CL_OUT_OF_HOST_MEMORY
                           : CL(clSetKernelExecInfo, function->handle, CL_KERNEL_EXEC_INFO_SVM_PTRS,
                                pointers.size, pointers.data);
}

/* Before the adoption it comes from a move's replay, and is the migrator's to judge. */
static void report_stray(struct client *client)
{
    struct executor *executor = client->executor;
    if (!executor->adopted)
        executor->address_counts.strays++;
    else if (!executor->reported_stray)
        client->deliver(client, &(struct message){.op = OP_STRAY_ADDRESS}, SEND_NOW);
    executor->reported_stray = executor->adopted;
}

cl_int svm_begin_launch(struct command *command, struct function *function)
{
    struct executor *executor = command->client->executor;
    struct context *context = function->build->context;
    if (command->message->launch.values_have_addresses) {
        executor->address_counts.in_values++;
        if (executor->address_counts.displaced) {
            report_stray(command->client);
            return CL_INVALID_KERNEL_ARGS;
        }
    }
    context->launched = executor->version;
    if (context->common_guard)
        buffer_add_word(&executor->waits, (uintptr_t)context->common_guard);
    if (function->svm_changes == context->svm_changes || context->takes_any_address)
        return CL_SUCCESS;
    /* The driver may have given a freed allocation's address to another. */
    memset(function->set, 0, function->argument_count * sizeof(*function->set));
    cl_int status = declare_reachable(context, function);
    if (!status)
        function->svm_changes = context->svm_changes;
    return status;
}

bool svm_search(const struct executor *executor, enum whose whose, struct bytes data)
{
    return (whose & WHOSE_APP && address_set_search(&executor->app_addresses, data)) ||
           (whose & WHOSE_DEVICE && address_set_search(&executor->displaced_on_device, data));
}

static bool has_stray(const struct executor *executor, enum whose whose, struct bytes data)
{
    return address_set_search(
        whose == WHOSE_APP ? &executor->displaced_in_app : &executor->displaced_on_device, data);
}

/* The words may only look like addresses, so this is no reason to end a job. */
void svm_inspect_for_app(struct client *client, enum whose whose, struct bytes data)
{
    const struct executor *executor = client->executor;
    if (executor->address_counts.displaced && !executor->reported_stray &&
        has_stray(executor, whose, data))
        report_stray(client);
}

void svm_inspect_runs(struct executor *executor, enum whose whose, struct bytes runs,
                      const char *data)
{
    for (size_t i = 1; executor->address_counts.displaced && i < word_count(runs); i += 2) {
        struct bytes run = {data, word_at(runs, i)};
        executor->address_counts.strays += has_stray(executor, whose, run);
        data += run.size;
    }
}

struct job *run_count_addresses(struct client *client, const struct message *message)
{
    send_reply(client, message->tag,
               (struct reply_fields){.text = BYTES_OF(client->executor->address_counts)});
    return NULL;
}
