#include "shim/cl/mapping.h"

#include <sys/mman.h>

#include "shim/cl/allocation.h"
#include "shim/cl/image.h"
#include "shim/cl/memory.h"
#include "shim/cl/transfer.h"
#include "shim/cl/unchanged.h"
#include "shim/remote/connection.h"

#define MAP_WRITES (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION)

struct mapping {
    struct node node;
    cl_map_flags flags;
    size_t origin[3], region[3];
    struct host_box host;
};

static size_t shadow_size(cl_mem memory)
{
    return memory->pitch[1] * memory->extent[2];
}

/* The shadow stays from one mapping to the next: faulting its pages in costs more than the copy. */
static char *host_memory(cl_mem memory)
{
    if (memory->host)
        return memory->host;
    if (memory->parent && !is_image(memory)) {
        char *start = host_memory(memory->parent);
        return start ? start + memory->offset : NULL;
    }
    if (!memory->shadow) {
        char *shadow = mmap(NULL, shadow_size(memory), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (shadow == MAP_FAILED)
            return NULL;
        madvise(shadow, shadow_size(memory), MADV_HUGEPAGE);
        memory->shadow = shadow;
    }
    return memory->shadow;
}

void free_mappings(cl_mem memory)
{
    memory->root->open_mappings -= mapping_count(memory);
    list_for_each_safe (struct mapping, mapping, &memory->mappings)
        free(mapping);
    unchanged_free(memory);
    if (memory->shadow)
        munmap(memory->shadow, shadow_size(memory));
}

cl_uint mapping_count(cl_mem memory)
{
    cl_uint count = 0;
    list_for_each (struct mapping, mapping, &memory->mappings)
        count++;
    return count;
}

/* Its bytes travel by themselves, so a mapping has nothing to transfer. */
static bool is_coherent(cl_mem memory)
{
    return memory->root->allocation && memory->root->allocation->is_coherent;
}

/* The host has the newest bytes of such a region, and a read would overwrite them. */
static bool within_write_mapping(cl_mem memory, const size_t *origin, const size_t *region)
{
    list_for_each (struct mapping, mapping, &memory->mappings) {
        bool within = mapping->flags & MAP_WRITES;
        for (size_t i = 0; i < 3; i++)
            within &= origin[i] >= mapping->origin[i] &&
                      origin[i] + region[i] <= mapping->origin[i] + mapping->region[i];
        if (within)
            return true;
    }
    return false;
}

bool is_mapped_for_writing(cl_mem buffer, size_t offset, size_t size)
{
    return !is_coherent(buffer) &&
           within_write_mapping(buffer, (size_t[3]){offset}, (size_t[3]){size, 1, 1});
}

static cl_mem next_memory(size_t *cursor)
{
    struct object *object;
    while ((object = map_next(&app.by_id, cursor)) && object->kind != KIND_MEMORY)
        continue;
    return (cl_mem)object;
}

static bool has_mapping_at(cl_mem buffer, const char *pointer)
{
    list_for_each (struct mapping, mapping, &buffer->mappings) {
        if ((uintptr_t)pointer - (uintptr_t)mapping->host.start < host_box_size(&mapping->host))
            return true;
    }
    return false;
}

bool is_mapped_at(cl_mem root, const void *pointer)
{
    bool is_mapped = has_mapping_at(root, pointer);
    size_t cursor = 0;
    for (cl_mem view; !is_mapped && root->open_mappings && (view = next_memory(&cursor));)
        is_mapped = view->root == root && has_mapping_at(view, pointer);
    return is_mapped;
}

static bool holds_address(const char *start, size_t size)
{
    size_t skipped = MIN(-(uintptr_t)start % sizeof(uint64_t), size);
    return address_set_search(&app.allocations, (struct bytes){start + skipped, size - skipped});
}

/* It leaves out the app's own memory, which an app may free without unmapping it. */
bool host_holds_address(void)
{
    bool found = false;
    list_for_each (struct allocation, allocation, &app.coherent)
        found = found || holds_address(allocation->memory->host, allocation->memory->size);
    size_t cursor = 0;
    for (cl_mem buffer; !found && (buffer = next_memory(&cursor));) {
        if (is_image(buffer) || (buffer->host && !buffer->root->allocation))
            continue;
        list_for_each (struct mapping, mapping, &buffer->mappings)
            found |= mapping->flags & MAP_WRITES &&
                     holds_address(mapping->host.start, mapping->host.row_size);
    }
    return found;
}

static cl_int check_map(cl_mem memory, cl_map_flags flags, const size_t *origin,
                        const size_t *region)
{
    if (flags & ~(cl_map_flags)(CL_MAP_READ | MAP_WRITES) ||
        (flags & CL_MAP_WRITE_INVALIDATE_REGION && flags != CL_MAP_WRITE_INVALIDATE_REGION) ||
        !box_fits(memory, origin, region))
        return CL_INVALID_VALUE;
    if ((flags & CL_MAP_READ && !host_may(memory, OP_READ)) ||
        (flags & MAP_WRITES && !host_may(memory, OP_WRITE)))
        return CL_INVALID_OPERATION;
    if (!region[0] || !region[1] || !region[2])
        return ask(&(struct message){OP_CHECK_EMPTY_MAP, .check_empty_map = {memory->object.id}});
    return CL_SUCCESS;
}

static cl_int submit(struct command *command, cl_mem memory, const struct mapping *mapping,
                     enum opcode op, bool copies)
{
    if (!copies)
        return command_submit_empty(command);
    set_transfer(command, op, memory, mapping->origin, mapping->region, mapping->host);
    command->keeps = &memory->object;
    return command_submit(command);
}

static struct mapped_range range_of(cl_mem buffer, const struct mapping *mapping)
{
    size_t start = buffer->offset + mapping->origin[0];
    return (struct mapped_range){buffer->root, start, start + mapping->region[0],
                                 mapping->host.start};
}

static cl_int read_buffer(struct command *command, cl_mem buffer, const struct mapping *mapping)
{
    struct mapped_range range = range_of(buffer, mapping);
    uint64_t stamp = unchanged_stamp(command, range.root);
    if (unchanged_begin_map(command, range))
        return command_submit_empty(command);
    cl_int status = submit(command, buffer, mapping, OP_READ, true);
    if (!status)
        unchanged_end_map(command, range, stamp, mapping->flags & MAP_WRITES);
    return status;
}

/* The queue is in order if there are several runs, so the last one's event stands for them all. */
static cl_int write_buffer(struct command *command, cl_mem buffer, const struct mapping *mapping)
{
    struct mapped_range range = range_of(buffer, mapping);
    uint64_t stamp = unchanged_stamp(command, range.root);
    AUTO_BUFFER(runs);
    unchanged_find_runs(command, range, &runs);
    size_t count = word_count(buffer_bytes(&runs)) / 2;
    if (runs.failed || !host_box_size(&mapping->host))
        return submit(command, buffer, mapping, OP_WRITE, true);
    cl_int status = count ? CL_SUCCESS : command_submit_empty(command);
    for (size_t i = 0; i < count && !status; i++) {
        size_t start = word_at(buffer_bytes(&runs), 2 * i);
        size_t size = word_at(buffer_bytes(&runs), 2 * i + 1) - start;
        struct mapping run = {.origin = {start - buffer->offset},
                              .region = {size, 1, 1},
                              .host = host_range(range.host + (start - range.start), size)};
        struct command each = *command;
        each.event_out = i + 1 == count ? command->event_out : NULL;
        status = submit(&each, buffer, &run, OP_WRITE, true);
    }
    if (!status)
        unchanged_end_unmap(range, stamp, count);
    return status;
}

void *map_memory(struct command *command, cl_mem memory, cl_map_flags flags, const size_t *origin,
                 const size_t *region, cl_int *errcode)
{
    cl_int status = check_map(memory, flags, origin, region);
    if (status)
        return fail(errcode, status);
    struct allocation *allocation = memory->root->allocation;
    char *start = !allocation || allocation_open(allocation) ? host_memory(memory) : NULL;
    struct mapping *mapping = start ? malloc(sizeof(*mapping)) : NULL;
    if (!mapping)
        return fail(errcode, CL_MAP_FAILURE);

    start += origin[2] * memory->pitch[1] + origin[1] * memory->pitch[0] +
             origin[0] * memory->pixel_size;
    *mapping = (struct mapping){
        .flags = flags ? flags : CL_MAP_READ | CL_MAP_WRITE,
        .host = {start, region[0] * memory->pixel_size, region[1], region[2], memory->pitch[0],
                 memory->pitch[1]},
    };
    memcpy(mapping->origin, origin, sizeof(mapping->origin));
    memcpy(mapping->region, region, sizeof(mapping->region));
    bool reads = host_box_size(&mapping->host) && !is_coherent(memory) &&
                 flags != CL_MAP_WRITE_INVALIDATE_REGION &&
                 !within_write_mapping(memory, origin, region);
    status = reads && !is_image(memory) ? read_buffer(command, memory, mapping)
                                        : submit(command, memory, mapping, OP_READ, reads);
    if (status) {
        free(mapping);
        return fail(errcode, status);
    }
    list_append(&memory->mappings, &mapping->node);
    memory->root->open_mappings++;
    return succeed(errcode, start);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                         cl_map_flags flags, size_t offset, size_t size, cl_uint wait_count,
                         const cl_event *waits, cl_event *event, cl_int *errcode)
{
    API_CALL();
    struct command command;
    cl_int status = command_begin(&command, queue, CL_COMMAND_MAP_BUFFER, wait_count, waits, event);
    if (!status)
        status = check_operand(&command, buffer, false);
    if (status)
        return fail(errcode, status);
    command.blocking = blocking;
    return map_memory(&command, buffer, flags, (size_t[3]){offset}, (size_t[3]){size, 1, 1},
                      errcode);
}

void *clEnqueueMapImage(cl_command_queue queue, cl_mem image, cl_bool blocking, cl_map_flags flags,
                        const size_t *origin, const size_t *region, size_t *row_pitch,
                        size_t *slice_pitch, cl_uint wait_count, const cl_event *waits,
                        cl_event *event, cl_int *errcode)
{
    API_CALL();
    struct command command;
    cl_int status = command_begin(&command, queue, CL_COMMAND_MAP_IMAGE, wait_count, waits, event);
    if (!status)
        status = check_operand(&command, image, true);
    if (status || !row_pitch || (!slice_pitch && image_slice_pitch(image)))
        return fail(errcode, status ? status : CL_INVALID_VALUE);
    *row_pitch = image->pitch[0];
    if (slice_pitch)
        *slice_pitch = image_slice_pitch(image);
    command.blocking = blocking;
    return map_memory(&command, image, flags, origin, region, errcode);
}

/* Of several mappings at one address, one that was written goes last: it may still be in use. */
static struct mapping *find_mapping(cl_mem memory, const void *start)
{
    struct mapping *found = NULL;
    list_for_each (struct mapping, mapping, &memory->mappings) {
        if (mapping->host.start == start && (!found || found->flags & MAP_WRITES))
            found = mapping;
    }
    return found;
}

cl_int unmap_memory(struct command *command, cl_mem memory, const void *start)
{
    struct mapping *mapping = find_mapping(memory, start);
    if (!mapping)
        return CL_INVALID_VALUE;
    list_remove(&memory->mappings, &mapping->node);
    bool writes = mapping->flags & MAP_WRITES && !is_coherent(memory);
    cl_int status = writes && !is_image(memory)
                        ? write_buffer(command, memory, mapping)
                        : submit(command, memory, mapping, OP_WRITE, writes);
    if (status) {
        list_append(&memory->mappings, &mapping->node);
        return status;
    }
    memory->root->open_mappings--;
    if (memory->root->allocation)
        memory->root->allocation->unmapped = app.last_id;
    free(mapping);
    return CL_SUCCESS;
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem memory, void *start,
                               cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_UNMAP_MEM_OBJECT, wait_count, waits, event);
    if (!status)
        status =
            check_operand(&command, memory, object_is(memory, KIND_MEMORY) && is_image(memory));
    return status ? status : unmap_memory(&command, memory, start);
}
