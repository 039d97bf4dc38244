#include "proxy/executor/cl/staging.h"

#include "crane/base/headroom.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/wait.h"

#define BLOCK_SIZE (4 * PART_SIZE)
/*
 * A stream needs two. More are pinned only for transfers that wait in a busy queue, up to the
 * 256 MiB that the shim lets one queue stage, and a migrator's share.
 */
#define MAX_BLOCKS 72
#define PART_ALIGNMENT ((size_t)256)
/* A driver that could not pin is not asked again at each transfer. */
#define RETRY_TIME (10 * SECOND)

/* Parts are cut from the front, and the block starts afresh when the last has been given back. */
struct block {
    struct node node;
    cl_mem buffer;
    char *data;
    size_t used, parts;
};

/* OpenCL has no call that pins. Every vendor's guide says to map such a buffer instead. */
static struct block *pin(cl_context context, cl_command_queue queue)
{
    struct block *block = can_spare(BLOCK_SIZE) ? calloc(1, sizeof(*block)) : NULL;
    if (!block)
        return NULL;
    cl_int status;
    block->buffer = CL(clCreateBuffer, context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                       BLOCK_SIZE, NULL, &status);
    if (!status)
        block->data = CL(clEnqueueMapBuffer, queue, block->buffer, CL_TRUE,
                         CL_MAP_READ | CL_MAP_WRITE, 0, BLOCK_SIZE, 0, NULL, NULL, &status);
    if (!status)
        return block;
    if (block->buffer)
        CL(clReleaseMemObject, block->buffer);
    free(block);
    return NULL;
}

/* Drops the lock if it is given the executor. */
static struct block *add_block(struct executor *executor, struct context *context)
{
    struct pinned *pinned = &context->pinned;
    if (!context->discrete || pinned->count >= MAX_BLOCKS || now() < pinned->retry_at)
        return NULL;
    if (!pinned->queue)
        pinned->queue = CL(clCreateCommandQueue, context->handle, context->device->id, 0, NULL);
    cl_command_queue queue = pinned->queue;

    pinned->count++;
    if (executor)
        executor_step_out(executor);
    struct block *block = queue ? pin(context->handle, queue) : NULL;
    if (executor)
        executor_step_in(executor);
    if (block) {
        list_append(&pinned->blocks, &block->node);
    } else {
        pinned->count--;
        pinned->retry_at = now() + RETRY_TIME;
    }
    return block;
}

static size_t room(const struct pinned *pinned, size_t part_size)
{
    size_t total = 0;
    list_for_each (struct block, block, &pinned->blocks)
        total += (BLOCK_SIZE - block->used) / part_size * part_size;
    return total;
}

void pinned_reserve(struct executor *executor, struct context *context, size_t size)
{
    while (room(&context->pinned, MIN(size, PART_SIZE)) < size && add_block(executor, context))
        continue;
}

void pinned_trim(struct context *context)
{
    struct pinned *pinned = &context->pinned;
    list_for_each_safe (struct block, block, &pinned->blocks) {
        if (block->parts)
            continue;
        CL(clEnqueueUnmapMemObject, pinned->queue, block->buffer, block->data, 0, NULL, NULL);
        finish_queue(context, pinned->queue);
        CL(clReleaseMemObject, block->buffer);
        list_remove(&pinned->blocks, &block->node);
        pinned->count--;
        free(block);
    }
    if (!pinned->count && pinned->queue) {
        CL(clReleaseCommandQueue, pinned->queue);
        pinned->queue = NULL;
    }
}

static struct part *append(struct staging *staging, struct part *part)
{
    list_append(&staging->parts, &part->node);
    staging->count++;
    staging->size += part->size;
    return part;
}

struct part *staging_add_pinned(struct staging *staging, struct context *context, size_t size)
{
    if (size > PART_SIZE)
        return NULL;
    struct block *block = list_first(&context->pinned.blocks, struct block);
    while (block && BLOCK_SIZE - block->used < size)
        block = list_next(block);
    if (!block)
        block = add_block(NULL, context);
    struct part *part = block ? malloc(sizeof(*part)) : NULL;
    if (!part)
        return NULL;
    *part = (struct part){.block = block, .data = block->data + block->used, .size = size};
    block->used += (size + PART_ALIGNMENT - 1) / PART_ALIGNMENT * PART_ALIGNMENT;
    block->parts++;
    return append(staging, part);
}

struct part *staging_add_pageable(struct staging *staging, size_t size)
{
    struct part *part = size < SIZE_MAX / 2 ? malloc(sizeof(*part) + size + 1) : NULL;
    if (!part)
        return NULL;
    *part = (struct part){.data = part->pageable, .size = size};
    return append(staging, part);
}

struct part *staging_add(struct staging *staging, struct context *context, size_t size)
{
    struct part *part = staging_add_pinned(staging, context, size);
    return part ? part : staging_add_pageable(staging, size);
}

void staging_remove(struct staging *staging, struct part *part)
{
    list_remove(&staging->parts, &part->node);
    staging->count--;
    staging->size -= part->size;
    if (part->done)
        CL(clReleaseEvent, part->done);
    if (part->block && !--part->block->parts)
        part->block->used = 0;
    free(part);
}

void staging_free(struct staging *staging)
{
    list_for_each_safe (struct part, part, &staging->parts)
        staging_remove(staging, part);
}
