#include "proxy/executor/cl/pending.h"

#include "crane/wire/chunk_hash.h"
#include "proxy/executor/cl/command.h"
#include "proxy/executor/cl/output.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/wait.h"

/* Sweep after this much, even though nobody waits, so that memory stays flat. */
#define SWEEP_COMMANDS 256
#define SWEEP_BYTES ((size_t)8 << 20)
/* What each command and each sweep adds to the number of commands that a search may look at. */
#define SEARCH_CREDIT 4
/* Marks the id of an event that the shim does not know. */
#define OWN_EVENT ((uint64_t)1 << 63)

static bool in_order(const struct queue *queue)
{
    return !(queue->properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
}

bool add_pending(struct command *command)
{
    struct executor *executor = command->client->executor;
    const struct message *message = command->message;
    struct queue *queue = command->queue;
    bool barrier = message->op == OP_MARKER && message->marker.barrier;
    uint64_t id = message->event || !barrier ? message->event : OWN_EVENT | executor->version;
    struct pending *pending = malloc(sizeof(*pending) + message->waits.size);
    /* So that a sweep cannot run out of memory. */
    if (!pending ||
        !buffer_reserve(&executor->ended, (executor->pending_count + 1) * sizeof(void *)) ||
        (id && (map_get(&executor->events, id) || !map_put(&executor->events, id, pending)))) {
        free(pending);
        return false;
    }
    bool follows_all = in_order(queue) || (message->op == OP_MARKER && !message->waits.size);
    *pending = (struct pending){
        .id = id,
        .follows = follows_all ? executor->version : 0,
        .barrier = queue->barrier,
        .version = executor->version,
        .queue = queue,
        .event = command->event,
        .first = command->first,
        .staging = command->staging,
        .delivers = command->delivers,
        .status = CL_QUEUED,
        .wait_count = word_count(message->waits),
    };
    for (size_t i = 0; i < pending->wait_count; i++)
        pending->waits[i] = word_at(message->waits, i);
    if (command->delivers)
        buffer_add(&pending->known, message->read.known);
    if (barrier && !in_order(queue))
        queue->barrier = id;
    executor->pending_count++;
    if (!queue->pending_count++)
        list_append(&executor->busy_queues, &queue->busy);
    list_append(&queue->pending, &pending->node);
    queue->credit += SEARCH_CREDIT;
    executor->staged_bytes += command->staging.size;
    command->staging = (struct staging){0};
    command->event = command->first = NULL;
    if (++executor->unswept >= SWEEP_COMMANDS || executor->staged_bytes >= SWEEP_BYTES) {
        executor->sweep_wanted = true;
        command->client->nudge(command->client);
        executor->unswept = executor->staged_bytes = 0;
    }
    return true;
}

/* It is on no list. */
static void free_pending(struct executor *executor, struct pending *pending)
{
    map_remove(&executor->events, pending->id);
    executor->pending_count--;
    if (!--pending->queue->pending_count)
        list_remove(&executor->busy_queues, &pending->queue->busy);
    CL(clReleaseEvent, pending->event);
    if (pending->first)
        CL(clReleaseEvent, pending->first);
    staging_free(&pending->staging);
    buffer_free(&pending->known);
    free(pending);
}

void forget_pending(struct executor *executor, struct queue *queue)
{
    list_for_each_safe (struct pending, pending, &queue->pending)
        free_pending(executor, pending);
    queue->pending = (struct list){0};
}

void send_read_data(struct client *client, uint64_t event, struct bytes known, size_t offset,
                    struct bytes data)
{
    size_t step = known.size ? CHUNK_SIZE : PIECE_SIZE, unflushed = 0;
    svm_inspect_for_app(client, WHOSE_DEVICE, data);
    for (size_t sent = 0; sent < data.size; sent += step) {
        struct bytes piece = bytes_from(data, sent);
        piece.size = MIN(piece.size, step);
        if (chunk_is_known(known, offset + sent, piece))
            continue;
        unflushed = unflushed % PIECE_SIZE + piece.size;
        client->deliver(client,
                        &(struct message){OP_READ_DATA, .read_data = {event, offset + sent, piece}},
                        unflushed == PIECE_SIZE ? SEND_NOW : SEND_HELD);
    }
}

void report_failure(struct client *client, uint64_t event, cl_int status)
{
    /* Commands that wait for it may be on their way here, so it is kept until it is released. */
    map_put(&client->executor->failures, event, client->executor);
    client->deliver(client, &(struct message){OP_COMPLETED, .completed = {event, status}},
                    SEND_NOW);
}

static bool read_times(const struct pending *pending, cl_ulong *times)
{
    if (!(pending->queue->properties & CL_QUEUE_PROFILING_ENABLE))
        return false;
    for (cl_uint param = CL_PROFILING_COMMAND_QUEUED; param <= CL_PROFILING_COMMAND_END; param++) {
        cl_event event =
            pending->first && param != CL_PROFILING_COMMAND_END ? pending->first : pending->event;
        if (CL_GET(clGetEventProfilingInfo, event, param,
                   times[param - CL_PROFILING_COMMAND_QUEUED]))
            return false;
    }
    /* COMPLETE differs from END only by child kernels, and those are absent. */
    times[PROFILING_TIMES - 1] = times[PROFILING_TIMES - 2];
    return true;
}

static void report(struct client *client, const struct pending *pending, enum urgency urgency)
{
    cl_ulong times[PROFILING_TIMES];
    bool wanted = pending->id && !(pending->id & OWN_EVENT);
    if (pending->status) {
        if (wanted)
            report_failure(client, pending->id, pending->status);
        send_reply(client, 0, (struct reply_fields){.status = pending->status});
    } else if (wanted) {
        struct bytes known = read_times(pending, times) ? BYTES_OF(times) : (struct bytes){0};
        client->deliver(
            client, &(struct message){OP_COMPLETED, .completed = {pending->id, 0, known}}, urgency);
    }
}

/* What becomes of a command behind a failed one is up to the driver, so each part is asked. */
static cl_int read_status(const struct pending *pending)
{
    cl_int status = event_status(pending->event);
    if (status > CL_COMPLETE)
        return status;
    list_for_each (struct part, part, &pending->staging.parts) {
        cl_int earlier = part->done ? event_status(part->done) : CL_COMPLETE;
        if (earlier < 0)
            return earlier;
    }
    return status;
}

static void mark_over(struct pending *pending)
{
    struct queue *queue = pending->queue;
    pending->over = true;
    if (!in_order(queue)) {
        list_remove(&queue->pending, &pending->node);
        list_prepend(&queue->pending, &pending->node);
    }
}

void note_end(struct executor *executor, uint64_t event, bool succeeded)
{
    struct pending *pending = map_get(&executor->events, event);
    if (!pending || pending->status <= CL_COMPLETE)
        return;
    mark_over(pending);
    if (succeeded && in_order(pending->queue))
        pending->queue->finished = MAX(pending->queue->finished, pending->version);
}

static void search(struct queue *queue)
{
    queue->credit += SEARCH_CREDIT;
    if (in_order(queue) || queue->credit < queue->pending_count)
        return;
    queue->credit = 0;
    list_for_each_safe (struct pending, pending, &queue->pending) {
        if (read_status(pending) <= CL_COMPLETE)
            mark_over(pending);
    }
}

static bool has_ended(struct pending *pending)
{
    pending->status = read_status(pending);
    /* A driver may bring a status up to date after other signs of the end. */
    if (pending->status > CL_COMPLETE &&
        (pending->over || pending->version <= pending->queue->finished)) {
        await_event(pending->event);
        pending->status = read_status(pending);
    }
    return pending->status <= CL_COMPLETE;
}

/* Takes the commands at the front that have ended, and returns whether there were any. */
static bool look(struct client *client, struct queue *queue)
{
    struct executor *executor = client->executor;
    bool found = false;
    for (struct pending *pending;
         (pending = list_first(&queue->pending, struct pending)) && has_ended(pending);) {
        found = true;
        list_remove(&queue->pending, &pending->node);
        buffer_add_word(&executor->ended, (uintptr_t)pending);
        /* A command may fail while those before it still run, so a failure says nothing of them. */
        if (pending->status)
            continue;
        queue->finished = MAX(queue->finished, pending->follows);
        note_end(executor, pending->barrier, true);
        for (size_t i = 0; i < pending->wait_count; i++)
            note_end(executor, pending->waits[i], true);
        if (!pending->delivers)
            continue;
        list_for_each (struct part, part, &pending->staging.parts)
            send_read_data(client, pending->id, buffer_bytes(&pending->known), part->offset,
                           (struct bytes){part->data, part->size});
    }
    return found;
}

static int by_age(const void *first, const void *second)
{
    const struct pending *const *a = first, *const *b = second;
    return ((*a)->version > (*b)->version) - ((*a)->version < (*b)->version);
}

/*
 * No sign of completion may overtake the data of a read that it depends on, which can be on a queue
 * that was looked at a moment too early. So look until nothing changes, and report only then.
 */
void sweep(struct client *client, enum urgency urgency)
{
    struct executor *executor = client->executor;
    for (struct node *busy = executor->busy_queues.first; busy; busy = busy->next)
        search(container_of(busy, struct queue, busy));
    for (bool found = true; found;) {
        found = false;
        for (struct node *busy = executor->busy_queues.first; busy; busy = busy->next)
            found |= look(client, container_of(busy, struct queue, busy));
    }
    forward_output(client);
    /* Oldest first, so that callbacks run in the order of their commands' dependencies. */
    struct pending **ended = (struct pending **)executor->ended.data;
    size_t count = executor->ended.size / sizeof(struct pending *);
    if (count > 1)
        qsort(ended, count, sizeof(struct pending *), by_age);
    for (size_t i = 0; i < count; i++) {
        report(client, ended[i], urgency);
        free_pending(executor, ended[i]);
    }
    buffer_clear(&executor->ended);
    executor->unswept = executor->staged_bytes = 0;
}
