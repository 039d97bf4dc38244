#include "shim/cl/allocation.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "shim/cl/copy.h"
#include "shim/cl/mapping.h"
#include "shim/cl/transfer.h"
#include "shim/queue/coherence.h"
#include "shim/queue/hold.h"
#include "shim/remote/connection.h"
#include "shim/remote/validation.h"

/*
 * Linux puts nothing here unasked, and the address sanitizer leaves it alone, so every worker has
 * it free. Addresses are not used twice until it runs out, which lets a worker be late to free one.
 */
#define ARENA_START ((uintptr_t)0x200000000000)
#define ARENA_END ((uintptr_t)0x400000000000)
#define TRIES 16

static struct address_range range_at(uintptr_t address, size_t size)
{
    return (struct address_range){address, address + size};
}

/* The start is random, so that an app's data is unlikely to look like an address. */
static uintptr_t next_in_arena(size_t size, size_t alignment)
{
    if (!app.next_address || app.next_address + size >= ARENA_END) {
        uintptr_t random = 0;
        if (getrandom(&random, sizeof(random), 0) < 0)
            random = (uintptr_t)now();
        app.next_address = ARENA_START + random % ((ARENA_END - ARENA_START) / 2);
    }
    uintptr_t address = (app.next_address + alignment - 1) & -alignment;
    app.next_address = address + size + 1;
    return address;
}

/* Where the address space is too small for the arena, the kernel chooses. */
static uintptr_t map_anywhere(size_t size, size_t alignment)
{
    alignment = MAX(alignment, (size_t)getpagesize());
    for (int tries = 0; tries < TRIES; tries++) {
        uintptr_t address = next_in_arena(size, alignment);
        if (pages_map(range_at(address, size), PROT_NONE))
            return address;
    }
    char *room = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return 0;
    munmap(room, size + alignment);
    uintptr_t address = ((uintptr_t)room + alignment - 1) & -alignment;
    return pages_map(range_at(address, size), PROT_NONE) ? address : 0;
}

/*
 * Maps the app's pages, at the driver's address if that chooses its own. `reserved` gets the ids to
 * release afterwards: until then, the driver cannot offer the same address again. A driver inside
 * the app has its addresses mapped already, and would take them away in a move.
 */
static cl_int choose_address(struct create_buffer_fields *fields, struct buffer *reserved,
                             bool *takes_any)
{
    uint64_t signature = hash_mix(OP_RESERVE_ADDRESS, fields->context);
    *takes_any = is_validated(signature);
    for (int tries = 0; tries < TRIES && !*takes_any; tries++) {
        struct request request = {0};
        struct message message = {
            OP_RESERVE_ADDRESS,
            .reserve_address = {new_id(), fields->context, fields->size, fields->alignment},
        };
        cl_int status = ask_for(&message, &request);
        if (status)
            return status;
        *takes_any = !request.value;
        if (*takes_any) {
            note_validated(signature);
            break;
        }
        buffer_add_word(reserved, fields->reservation = message.reserve_address.id);
        if (app.connection->direct)
            break;
        if (pages_map(range_at(request.value, fields->size), PROT_NONE)) {
            fields->address = request.value;
            return CL_SUCCESS;
        }
    }
    fields->address = map_anywhere(fields->size, fields->alignment);
    return fields->address ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
}

/* Libraries such as oneMKL run host code on a CPU device's own allocations. */
static bool needs_coherence(const struct allocation *allocation)
{
    if (allocation->type == CL_MEM_TYPE_DEVICE_INTEL && !app.coheres_all)
        return device_number(allocation->device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    return allocation->type || app.coheres_all;
}

static cl_int create(cl_mem memory, size_t alignment, struct buffer *reserved)
{
    struct allocation *allocation = memory->allocation;
    struct message message = {
        OP_CREATE_BUFFER,
        .create_buffer = {memory->object.id, memory->context->object.id, memory->flags,
                          memory->size, .accepted = true, .alignment = alignment},
    };
    struct create_buffer_fields *fields = &message.create_buffer;
    bool takes_any;
    cl_int status = choose_address(fields, reserved, &takes_any);
    if (status)
        return status;
    allocation->range = range_at(fields->address, memory->size);
    memory->host = (char *)fields->address;
    allocation->was_in_place = takes_any && app.connection->direct;
    if (allocation->was_in_place && !allocation_open(allocation))
        return CL_OUT_OF_HOST_MEMORY;
    fields->host = allocation->was_in_place ? memory->host : NULL;
    status = stream_or_ask(&message, memory->untried ? 0 : hash_mix(OP_CREATE_BUFFER, UINT64_MAX));
    fields->reservation = 0;
    if (!status)
        status = object_record(&memory->object, &message);
    /* A twin starts as zeros, and what a driver has left there could pass for addresses. */
    if (!status && (!takes_any || app.journal))
        status = stream(&(struct message){OP_CLEAR, .clear = {memory->object.id, 0, memory->size}});
    if (!status && ((needs_coherence(allocation) && !coherence_start(allocation, NULL)) ||
                    !address_set_add(&app.allocations, &allocation->range)))
        status = CL_OUT_OF_HOST_MEMORY;
    return status;
}

void *allocation_new(cl_context context, cl_uint type, cl_device_id device, cl_bitfield flags,
                     size_t size, size_t alignment, cl_int *errcode)
{
    if (!size || size > device_list_most(&context->devices, CL_DEVICE_MAX_MEM_ALLOC_SIZE))
        return fail(errcode, CL_INVALID_BUFFER_SIZE);
    if (alignment & (alignment - 1))
        return fail(errcode, CL_INVALID_VALUE);
    if (!app.connection->has_svm) {
        complain(
            "this app asks for SVM or USM, and has moved to a device or a Crane that has none. "
            "Move it back, or start it with --pool.");
        return fail(errcode, CL_OUT_OF_RESOURCES);
    }
    cl_mem memory = memory_new(context, NULL, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, size, NULL);
    if (!memory || !(memory->allocation = malloc(sizeof(*memory->allocation)))) {
        object_unref(memory);
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    }
    *memory->allocation =
        (struct allocation){.memory = memory, .type = type, .device = device, .flags = flags};
    AUTO_BUFFER(reserved);
    cl_int status =
        is_over_memory_limit() ? CL_OUT_OF_RESOURCES : create(memory, alignment, &reserved);
    buffer_add(&app.released, buffer_bytes(&reserved));
    if (!status)
        return succeed(errcode, memory->host);
    object_unref(memory);
    return fail(errcode, status);
}

cl_int allocation_free(cl_context context, const void *pointer)
{
    size_t offset;
    cl_mem memory = allocation_find(context, pointer, &offset);
    if (!memory || offset)
        return pointer ? CL_INVALID_VALUE : CL_SUCCESS;
    address_set_remove(&app.allocations, &memory->allocation->range);
    /* A held launch may still need what the host has written. */
    if (memory->object.references == 1)
        coherence_stop(memory->allocation);
    object_unref(memory);
    return CL_SUCCESS;
}

void allocation_destroy(struct allocation *allocation)
{
    coherence_stop(allocation);
    /* A migrator may be reading those pages. */
    if (allocation->was_in_place && app.moving)
        pages_discard(allocation->range);
    else if (allocation->range.first)
        pages_unmap(allocation->range);
    free(allocation->twin);
    free(allocation);
}

cl_mem allocation_find(cl_context context, const void *pointer, size_t *offset)
{
    struct allocation *allocation = allocation_at(pointer);
    if (!allocation || allocation->memory->context != context)
        return NULL;
    *offset = (uintptr_t)pointer - allocation->range.first;
    return allocation->memory;
}

bool allocation_open(struct allocation *allocation)
{
    if (!allocation->is_accessible)
        allocation->is_accessible = pages_protect(allocation->range, PROT_READ | PROT_WRITE);
    return allocation->is_accessible;
}

static cl_command_queue any_queue_of(cl_context context)
{
    list_for_each (struct _cl_command_queue, queue, &app.queues) {
        if (queue->context == context)
            return queue;
    }
    return NULL;
}

/* Its pages then have bytes that the device lacks, and must keep them. */
static bool is_partly_mapped(const struct allocation *allocation)
{
    bool is_unmapping = false;
    list_for_each (struct _cl_command_queue, queue, &app.queues)
        is_unmapping |= holds_command_before(queue, allocation->unmapped);
    return is_unmapping || allocation->memory->open_mappings;
}

cl_int allocation_lend_to_host(const void *pointer)
{
    struct allocation *allocation = allocation_at(pointer);
    if (!allocation || allocation->is_coherent || is_mapped_at(allocation->memory, pointer))
        return CL_SUCCESS;
    /* An unmap may have yet to take its bytes. */
    finish_all_queues(NEVER);
    if (allocation != allocation_at(pointer) || allocation->is_coherent)
        return CL_SUCCESS;
    if (is_partly_mapped(allocation)) {
        complain("this app uses SVM as host memory, outside the part that it has mapped. Set "
                 "CRANE_DISABLE=coarse-grain to allow that.");
        return CL_INVALID_OPERATION;
    }
    allocation->was_in_place &= app.connection->direct;
    if (!allocation->was_in_place)
        pages_discard(allocation->range);
    return coherence_start(allocation, any_queue_of(allocation->memory->context))
               ? CL_SUCCESS
               : CL_OUT_OF_HOST_MEMORY;
}

static cl_int transfer(struct command *command, enum opcode op, cl_mem memory, size_t offset,
                       const void *host, size_t size)
{
    const size_t origin[3] = {offset}, region[3] = {size, 1, 1};
    cl_int status = check_operand(command, memory, false);
    if (!status)
        status =
            box_fits(memory, origin, region) ? allocation_lend_to_host(host) : CL_INVALID_VALUE;
    if (status)
        return status;
    set_transfer(command, op, memory, origin, region, host_range(host, size));
    return command_submit(command);
}

/* It has to wait for its turn like any command, so it goes by way of the device. */
static cl_int copy_on_host(struct command *command, void *target, const void *source, size_t size)
{
    cl_int status;
    cl_event written = NULL;
    cl_mem buffer = own_buffer_new(command->queue->context, size, &status);
    struct command write = *command;
    write.blocking = false;
    write.event_out = &written;
    if (buffer)
        status = transfer(&write, OP_WRITE, buffer, 0, source, size);
    command->wait_count = 1;
    command->waits = &written;
    if (!status)
        status = transfer(command, OP_READ, buffer, 0, target, size);
    command->waits = NULL;
    object_unref(written);
    object_unref(buffer);
    return status;
}

/* A range that is mapped is the host's. */
static cl_mem on_device(const struct command *command, const void *pointer, size_t size,
                        size_t *offset)
{
    cl_mem memory = allocation_find(command->queue->context, pointer, offset);
    return memory && !is_mapped_for_writing(memory, *offset, size) ? memory : NULL;
}

cl_int allocation_copy(struct command *command, void *target, const void *source, size_t size)
{
    if (!target || !source)
        return CL_INVALID_VALUE;
    if (!size)
        return command_submit_empty(command);
    if ((uintptr_t)target - (uintptr_t)source < size ||
        (uintptr_t)source - (uintptr_t)target < size)
        return CL_MEM_COPY_OVERLAP;
    size_t into, at;
    cl_mem to = on_device(command, target, size, &into),
           from = on_device(command, source, size, &at);
    return to && from ? copy_range(command, from, to, at, into, size)
           : to       ? transfer(command, OP_WRITE, to, into, source, size)
           : from     ? transfer(command, OP_READ, from, at, target, size)
                      : copy_on_host(command, target, source, size);
}

cl_int allocation_fill(struct command *command, void *target, struct bytes pattern, size_t size)
{
    size_t offset;
    cl_mem memory = allocation_find(command->queue->context, target, &offset);
    if (!memory)
        return CL_INVALID_VALUE;
    return size ? fill_range(command, memory, pattern, offset, size)
                : command_submit_empty(command);
}
