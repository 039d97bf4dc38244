#include "shim/queue/coherence.h"

#include <sys/mman.h>

#include "shim/queue/reads.h"
#include "shim/remote/connection.h"

#define BLOCK ((size_t)4096)
#define BATCH_SIZE ((size_t)8 << 20)
#define BATCH_READS 256

/* An app with allocations never moves to a direct executor, so this is still the same one. */
static bool is_in_place(const struct allocation *allocation)
{
    return allocation->was_in_place && app.connection->direct;
}

static void set_written_by(struct allocation *allocation, cl_command_queue queue)
{
    cl_command_queue before = allocation->written_by;
    app.stale += (queue != NULL) - (before != NULL);
    allocation->written_by = queue ? object_ref(queue) : NULL;
    object_unref(before);
}

bool coherence_start(struct allocation *allocation, cl_command_queue written_by)
{
    if (!allocation->was_in_place && !(allocation->twin = calloc(1, allocation->memory->size)))
        return false;
    allocation->is_accessible = pages_protect(allocation->range, PROT_READ | PROT_WRITE);
    allocation->is_coherent = true;
    list_append(&app.coherent, &allocation->node);
    set_written_by(allocation, allocation->twin ? written_by : NULL);
    return allocation->is_accessible;
}

void coherence_stop(struct allocation *allocation)
{
    if (allocation->is_coherent)
        list_remove(&app.coherent, &allocation->node);
    allocation->is_coherent = false;
    set_written_by(allocation, NULL);
}

/* A signal handler's call may have interrupted the very thread that it would wait for. */
static bool take_turn(void)
{
    while (app.is_cohering && !call_is_nested())
        call_idle(NEVER);
    if (app.is_cohering)
        return false;
    app.is_cohering = true;
    return true;
}

static void end_turn(void)
{
    app.is_cohering = false;
    announce_change();
}

static cl_event transfer(enum opcode op, cl_command_queue queue, cl_mem memory, size_t offset,
                         struct host_box host, bool skips_known)
{
    struct command command = {
        {op, .read = {memory->object.id, {offset}, {host.row_size, 1, 1}}},
        queue,
        .skips_known = skips_known,
        .host = host,
        .keeps = &memory->object,
    };
    return command_send_own(&command);
}

/* It stores only the bytes that the device has changed: other threads may be using the rest. */
static void merge_block(char *host, const char *twin, const char *device, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (device[i] != twin[i])
            host[i] = device[i];
    }
}

/* Reads that are under way, into one scratch area. */
struct batch {
    char *scratch;
    size_t size;
    cl_uint count;
    bool merges; /* without this, only the twins change */
    cl_int status;
    cl_event events[BATCH_READS];
    struct {
        cl_mem memory;
        size_t offset, size;
    } parts[BATCH_READS];
};

static void complete(struct batch *batch)
{
    cl_int status = wait_for_events(batch->count, batch->events);
    const char *device = batch->scratch;
    for (cl_uint i = 0; i < batch->count; i++) {
        cl_mem memory = batch->parts[i].memory;
        size_t at = batch->parts[i].offset, end = at + batch->parts[i].size;
        for (size_t size; at < end && !status; at += size, device += size) {
            char *twin = memory->allocation->twin + at;
            size = MIN(end - at, BLOCK);
            if (!memcmp(device, twin, size))
                continue;
            if (batch->merges && memory->allocation->is_coherent)
                merge_block(memory->host + at, twin, device, size);
            memcpy(twin, device, size);
        }
        object_unref(batch->events[i]);
    }
    batch->status = batch->status ? batch->status : status;
    batch->size = batch->count = 0;
}

static void add_reads(struct batch *batch, cl_mem memory, cl_command_queue queue)
{
    if (!batch->scratch && !(batch->scratch = malloc(BATCH_SIZE)))
        batch->status = CL_OUT_OF_HOST_MEMORY;
    for (size_t at = 0, size; at < memory->size && !batch->status; at += size) {
        size = MIN(memory->size - at, BATCH_SIZE / 2);
        if (batch->size + size > BATCH_SIZE || batch->count == BATCH_READS)
            complete(batch);
        char *target = batch->scratch + batch->size;
        bool skips_known =
            app.skips_unchanged && connection_is_remote(app.connection) && size >= CHUNK_SIZE;
        if (skips_known)
            memcpy(target, memory->allocation->twin + at, size);
        cl_event event =
            transfer(OP_READ, queue, memory, at, host_range(target, size), skips_known);
        if (!event) {
            batch->status = CL_OUT_OF_RESOURCES;
            return;
        }
        batch->events[batch->count] = event;
        batch->parts[batch->count++] = (__typeof__(*batch->parts)){memory, at, size};
        batch->size += size;
    }
}

static cl_int end_batch(struct batch *batch)
{
    complete(batch);
    free(batch->scratch);
    return batch->status;
}

/* The marks are cleared first, so that a command which is sent meanwhile leaves its own. */
static cl_int pull_in_turn(void)
{
    AUTO_OBJECTS(pairs);
    if (!buffer_reserve(&pairs, 2 * app.stale * sizeof(void *)))
        return CL_OUT_OF_HOST_MEMORY;
    list_for_each (struct allocation, allocation, &app.coherent) {
        if (!allocation->written_by)
            continue;
        objects_keep(&pairs, allocation->memory);
        objects_keep(&pairs, allocation->written_by);
        set_written_by(allocation, NULL);
    }
    struct batch batch = {.merges = true, .status = finish_all_queues(NEVER)};
    for (size_t i = 0; i < pairs.size / sizeof(void *); i += 2)
        add_reads(&batch, ((cl_mem *)pairs.data)[i], ((cl_command_queue *)pairs.data)[i + 1]);
    cl_int status = end_batch(&batch);
    for (size_t i = 0; status && i < pairs.size / sizeof(void *); i += 2) {
        struct allocation *allocation = ((cl_mem *)pairs.data)[i]->allocation;
        if (allocation->is_coherent)
            set_written_by(allocation, ((cl_command_queue *)pairs.data)[i + 1]);
    }
    return status;
}

void coherence_pull(void)
{
    if (!(app.stale || app.is_cohering) || !take_turn())
        return;
    cl_int status = app.stale ? pull_in_turn() : CL_SUCCESS;
    app.late_error = app.late_error ? app.late_error : status;
    end_turn();
}

/* The host may have written the pages after the move had read them for the last time. */
static cl_int make_twin(cl_mem memory, cl_command_queue queue)
{
    struct batch batch = {0};
    if (!(memory->allocation->twin = calloc(1, memory->size)))
        return CL_OUT_OF_HOST_MEMORY;
    add_reads(&batch, memory, queue);
    return end_batch(&batch);
}

/* The first block from `at` on that differs from the twin's, or with `differs` false, does not. */
static size_t find_block(cl_mem memory, size_t at, bool differs)
{
    const char *twin = memory->allocation->twin;
    while (at < memory->size &&
           !memcmp(memory->host + at, twin + at, MIN(memory->size - at, BLOCK)) == differs)
        at += BLOCK;
    return MIN(at, memory->size);
}

static cl_int push_changes(cl_mem memory, cl_command_queue queue)
{
    struct allocation *allocation = memory->allocation;
    size_t start = find_block(memory, 0, true);
    /* Whole blocks are written, so the twin must first have all that the device has. */
    cl_int status = start < memory->size && allocation->written_by ? pull_in_turn() : CL_SUCCESS;
    while (!status && (start = find_block(memory, start, true)) < memory->size) {
        size_t size = find_block(memory, start + BLOCK, false) - start;
        memcpy(allocation->twin + start, memory->host + start, size);
        cl_event event = transfer(OP_WRITE, queue, memory, start,
                                  host_range(allocation->twin + start, size), false);
        if (!event)
            return CL_OUT_OF_RESOURCES;
        allocation->pushed = event->object.id;
        object_unref(event);
        start += size;
    }
    return status;
}

static cl_int push_in_turn(cl_mem memory, cl_command_queue queue)
{
    struct host_box whole = host_range(memory->host, memory->size);
    for (cl_event read; (read = reads_find(&whole, NULL)) && !wait_for_events(1, &read);)
        continue;
    /* The driver itself may be filling these pages, or still reading the twin. */
    if (connection_passes_pointers(app.connection))
        finish_all_queues(NEVER);
    cl_int status = memory->allocation->twin ? CL_SUCCESS : make_twin(memory, queue);
    return status ? status : push_changes(memory, queue);
}

static void keep_if_coherent(void *memories, void *object)
{
    if (!object || ((struct object *)object)->kind != KIND_MEMORY)
        return;
    cl_mem root = ((cl_mem)object)->root;
    if (root->allocation && root->allocation->is_coherent && !is_in_place(root->allocation))
        objects_keep(memories, root);
}

/* A kernel can follow a pointer to any allocation of its context. */
static void list_reachable(const struct command *command, struct buffer *memories)
{
    if (command->message.op != OP_LAUNCH) {
        visit_operands(&command->message, keep_if_coherent, memories);
        return;
    }
    list_for_each (struct allocation, allocation, &app.coherent) {
        if (allocation->memory->context == command->queue->context)
            keep_if_coherent(memories, allocation->memory);
    }
}

cl_int coherence_push(struct command *command)
{
    /* Here the shim uses the host's side, as the app would. */
    const struct allocation *host = allocation_at(command->host.start);
    if (host && host->is_coherent)
        coherence_pull();
    AUTO_OBJECTS(memories);
    list_reachable(command, &memories);
    cl_int status = memories.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    if (!memories.size || !take_turn())
        return status;
    for (size_t i = 0; i < memories.size / sizeof(cl_mem) && !status; i++)
        status = push_in_turn(((cl_mem *)memories.data)[i], command->queue);
    /* A write may drop the lock on its way, and another push would then undo part of it. */
    command->has_turn = command->message.op == OP_WRITE;
    if (!command->has_turn)
        end_turn();
    return status;
}

void coherence_end(struct command *command)
{
    if (command->has_turn)
        end_turn();
    command->has_turn = false;
}

static bool may_write(const struct command *command, cl_mem root)
{
    const struct message *message = &command->message;
    if (message->op != OP_COPY)
        return message->op != OP_READ && !command->is_own;
    cl_mem target = map_get(&app.by_id, message->copy.target);
    return target && target->root == root;
}

void coherence_note_sending(const struct command *command, struct buffer *waits)
{
    AUTO_OBJECTS(memories);
    list_reachable(command, &memories);
    waits->failed |= memories.failed;
    for (size_t i = 0; i < memories.size / sizeof(cl_mem); i++) {
        cl_mem root = ((cl_mem *)memories.data)[i];
        follow_event(root->allocation->pushed, waits);
        if (root->allocation->twin && may_write(command, root))
            set_written_by(root->allocation, command->queue);
    }
}
