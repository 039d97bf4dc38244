#include "shim/cl/copy.h"

/* One side of a copy. For a buffer the box is in bytes, and has been checked. */
struct side {
    cl_mem memory;
    struct rect rect;
};

static cl_mem storage_of(cl_mem memory)
{
    return is_image(memory) ? memory : memory->root;
}

static bool boxes_overlap(const size_t *a, const size_t *b, const size_t *region)
{
    for (size_t i = 0; i < 3; i++) {
        if (a[i] >= b[i] + region[i] || b[i] >= a[i] + region[i])
            return false;
    }
    return true;
}

static size_t row_start(const struct side *side, size_t row)
{
    const struct rect *rect = &side->rect;
    return side->memory->offset + rect->start + row / rect->region[1] * rect->pitch[1] +
           row % rect->region[1] * rect->pitch[0];
}

/* Both sides' rows ascend, so one merging pass finds any two that meet. */
static bool rects_overlap(const struct side *a, const struct side *b)
{
    size_t rows = a->rect.region[1] * a->rect.region[2], width = a->rect.region[0];
    if (storage_of(a->memory) != storage_of(b->memory))
        return false;
    for (size_t i = 0, j = 0; i < rows && j < rows;) {
        if (row_start(a, i) + width <= row_start(b, j))
            i++;
        else if (row_start(b, j) + width <= row_start(a, i))
            j++;
        else
            return true;
    }
    return false;
}

static cl_int begin_copy(struct command *command, cl_int status, cl_mem source, bool from_image,
                         cl_mem target, bool to_image)
{
    if (!status)
        status = check_operand(command, source, from_image);
    if (!status)
        status = check_operand(command, target, to_image);
    if (status)
        return status;
    command->message.op = OP_COPY;
    command->message.copy.source = source->object.id;
    command->message.copy.target = target->object.id;
    command->signature = hash_mix(hash_mix(command->type, source->type), target->type);
    return CL_SUCCESS;
}

static cl_int submit_copy(struct command *command, const size_t *source_origin,
                          const size_t *target_origin, const size_t *region)
{
    struct copy_fields *copy = &command->message.copy;
    memcpy(copy->source_origin, source_origin, sizeof(copy->source_origin));
    memcpy(copy->target_origin, target_origin, sizeof(copy->target_origin));
    memcpy(copy->region, region, sizeof(copy->region));
    if (!region[0] || !region[1] || !region[2])
        command->suspect = CL_INVALID_VALUE;
    return command_submit(command);
}

static cl_int check_buffer_copy(struct side *source, struct side *target)
{
    if (check_rect(&source->rect) || check_rect(&target->rect) ||
        source->rect.end > source->memory->size || target->rect.end > target->memory->size)
        return CL_INVALID_VALUE;
    return rects_overlap(source, target) ? CL_MEM_COPY_OVERLAP : CL_SUCCESS;
}

cl_int copy_range(struct command *command, cl_mem source, cl_mem target, size_t source_offset,
                  size_t target_offset, size_t size)
{
    const size_t from[3] = {source_offset}, to[3] = {target_offset}, region[3] = {size, 1, 1};
    cl_int status = begin_copy(command, CL_SUCCESS, source, false, target, false);
    if (status)
        return status;
    cl_int problem = check_buffer_copy(&(struct side){source, {from, region}},
                                       &(struct side){target, {to, region}});
    if (problem == CL_MEM_COPY_OVERLAP)
        command->suspect = problem;
    else if (problem && size)
        return problem;
    return submit_copy(command, from, to, region);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem source, cl_mem target,
                           size_t source_offset, size_t target_offset, size_t size,
                           cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_COPY_BUFFER, wait_count, waits, event);
    return status ? status
                  : copy_range(&command, source, target, source_offset, target_offset, size);
}

cl_int clEnqueueCopyBufferRect(cl_command_queue queue, cl_mem source, cl_mem target,
                               const size_t *source_origin, const size_t *target_origin,
                               const size_t *region, size_t source_row_pitch,
                               size_t source_slice_pitch, size_t target_row_pitch,
                               size_t target_slice_pitch, cl_uint wait_count, const cl_event *waits,
                               cl_event *event)
{
    API_CALL();
    struct side from = {source, {source_origin, region, {source_row_pitch, source_slice_pitch}}};
    struct side to = {target, {target_origin, region, {target_row_pitch, target_slice_pitch}}};
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_COPY_BUFFER_RECT, wait_count, waits, event);
    status = begin_copy(&command, status, source, false, target, false);
    if (!status)
        status = check_buffer_copy(&from, &to);
    if (status)
        return status;
    memcpy(command.message.copy.source_pitch, from.rect.pitch, sizeof(from.rect.pitch));
    memcpy(command.message.copy.target_pitch, to.rect.pitch, sizeof(to.rect.pitch));
    if (from.rect.pitch[1] % from.rect.pitch[0] || to.rect.pitch[1] % to.rect.pitch[0] ||
        (source == target && memcmp(from.rect.pitch, to.rect.pitch, sizeof(to.rect.pitch)) != 0))
        command.suspect = CL_INVALID_VALUE;
    /* Drivers judge overlap in one buffer more coarsely than this, so they are always asked. */
    if (storage_of(source) == storage_of(target))
        command.signature = 0;
    return submit_copy(&command, source_origin, target_origin, region);
}

cl_int clEnqueueCopyImage(cl_command_queue queue, cl_mem source, cl_mem target,
                          const size_t *source_origin, const size_t *target_origin,
                          const size_t *region, cl_uint wait_count, const cl_event *waits,
                          cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status = command_begin(&command, queue, CL_COMMAND_COPY_IMAGE, wait_count, waits, event);
    status = begin_copy(&command, status, source, true, target, true);
    if (status || !source_origin || !target_origin || !region)
        return status ? status : CL_INVALID_VALUE;
    if (memcmp(&source->format, &target->format, sizeof(source->format)) != 0)
        command.suspect = CL_IMAGE_FORMAT_MISMATCH;
    else if (!box_fits(source, source_origin, region) || !box_fits(target, target_origin, region))
        command.suspect = CL_INVALID_VALUE;
    else if (source == target && boxes_overlap(source_origin, target_origin, region))
        command.suspect = CL_MEM_COPY_OVERLAP;
    return submit_copy(&command, source_origin, target_origin, region);
}

static cl_int check_image_and_buffer(cl_mem image, const size_t *origin, const size_t *region,
                                     cl_mem buffer, size_t offset)
{
    if (image->parent == buffer)
        return CL_INVALID_MEM_OBJECT;
    if (!box_fits(image, origin, region) || offset > buffer->size ||
        region[0] * region[1] * region[2] * image->pixel_size > buffer->size - offset)
        return CL_INVALID_VALUE;
    return CL_SUCCESS;
}

cl_int clEnqueueCopyImageToBuffer(cl_command_queue queue, cl_mem image, cl_mem buffer,
                                  const size_t *origin, const size_t *region, size_t offset,
                                  cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_COPY_IMAGE_TO_BUFFER, wait_count, waits, event);
    status = begin_copy(&command, status, image, true, buffer, false);
    if (status || !origin || !region)
        return status ? status : CL_INVALID_VALUE;
    command.suspect = check_image_and_buffer(image, origin, region, buffer, offset);
    return submit_copy(&command, origin, (size_t[3]){offset}, region);
}

cl_int clEnqueueCopyBufferToImage(cl_command_queue queue, cl_mem buffer, cl_mem image,
                                  size_t offset, const size_t *origin, const size_t *region,
                                  cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_COPY_BUFFER_TO_IMAGE, wait_count, waits, event);
    status = begin_copy(&command, status, buffer, false, image, true);
    if (status || !origin || !region)
        return status ? status : CL_INVALID_VALUE;
    command.suspect = check_image_and_buffer(image, origin, region, buffer, offset);
    return submit_copy(&command, (size_t[3]){offset}, origin, region);
}

static cl_int submit_fill(struct command *command, cl_mem memory, struct bytes pattern,
                          const size_t *origin, const size_t *region)
{
    struct fill_fields *fill = &command->message.fill;
    if (!pattern.data || !box_fits(memory, origin, region))
        return CL_INVALID_VALUE;
    command->message.op = OP_FILL;
    *fill = (struct fill_fields){memory->object.id, .pattern = pattern};
    memcpy(fill->origin, origin, sizeof(fill->origin));
    memcpy(fill->region, region, sizeof(fill->region));
    command->signature = hash_mix(OP_FILL, memory->type);
    if (!region[0] || !region[1] || !region[2])
        command->suspect = CL_INVALID_VALUE;
    return command_submit(command);
}

cl_int fill_range(struct command *command, cl_mem buffer, struct bytes pattern, size_t offset,
                  size_t size)
{
    cl_int status = check_operand(command, buffer, false);
    if (status || !pattern.size || pattern.size > sizeof(cl_ulong16) ||
        pattern.size & (pattern.size - 1) || (offset | size) % pattern.size)
        return status ? status : CL_INVALID_VALUE;
    return submit_fill(command, buffer, pattern, (size_t[3]){offset}, (size_t[3]){size, 1, 1});
}

cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                           size_t pattern_size, size_t offset, size_t size, cl_uint wait_count,
                           const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_FILL_BUFFER, wait_count, waits, event);
    return status
               ? status
               : fill_range(&command, buffer, (struct bytes){pattern, pattern_size}, offset, size);
}

cl_int clEnqueueFillImage(cl_command_queue queue, cl_mem image, const void *color,
                          const size_t *origin, const size_t *region, cl_uint wait_count,
                          const cl_event *waits, cl_event *event)
{
    API_CALL();
    struct command command;
    cl_int status = command_begin(&command, queue, CL_COMMAND_FILL_IMAGE, wait_count, waits, event);
    if (!status)
        status = check_operand(&command, image, true);
    if (status)
        return status;
    size_t size =
        image->format.image_channel_order == CL_DEPTH ? sizeof(cl_float) : sizeof(cl_uint4);
    return submit_fill(&command, image, (struct bytes){color, size}, origin, region);
}

cl_int clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint count, const cl_mem *memories,
                                  cl_mem_migration_flags flags, cl_uint wait_count,
                                  const cl_event *waits, cl_event *event)
{
    API_CALL();
    const cl_mem_migration_flags known =
        CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
    AUTO_BUFFER(ids);
    struct command command;
    cl_int status =
        command_begin(&command, queue, CL_COMMAND_MIGRATE_MEM_OBJECTS, wait_count, waits, event);
    if (status || !count || !memories || flags & ~known)
        return status ? status : CL_INVALID_VALUE;
    for (cl_uint i = 0; i < count; i++) {
        cl_mem memory = memories[i];
        status =
            check_operand(&command, memory, object_is(memory, KIND_MEMORY) && is_image(memory));
        if (status)
            return status;
        buffer_add_word(&ids, memory->object.id);
    }
    command.message =
        (struct message){OP_PLACE_MEMORY, .place_memory = {flags, buffer_bytes(&ids)}};
    command.signature = OP_PLACE_MEMORY;
    return ids.failed ? CL_OUT_OF_HOST_MEMORY : command_submit(&command);
}
