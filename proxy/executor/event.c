/*
 * Waiting, and reporting what has finished.
 *
 * Each event is reported once and then forgotten: from there on the shim answers for it. Nothing
 * watches an event unless asked to. Instead, whatever ends a wait sweeps up all that has finished.
 */
#include "proxy/executor/command.h"

/* Sweep after this much, even though nobody waits, so that memory stays flat. */
#define SWEEP_COMMANDS 256
#define SWEEP_BYTES ((size_t)8 << 20)

static bool in_order(const struct queue *queue)
{
    return !(queue->properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
}

bool add_pending(struct command *command)
{
    struct executor *executor = command->client->executor;
    uint64_t id = command->message->event;
    struct pending *pending = malloc(sizeof(*pending));
    if (!pending ||
        (id && (map_get(&executor->events, id) || !map_put(&executor->events, id, pending)))) {
        free(pending);
        return false;
    }
    *pending = (struct pending){
        .id = id,
        .version = executor->version,
        .queue = command->queue,
        .event = command->event,
        .first = command->first,
        .staging = command->staging,
        .staged = command->staged,
        .delivers = command->delivers,
        .status = CL_QUEUED,
    };
    list_append(&command->queue->pending, &pending->node);
    executor->staged_bytes += command->staged;
    if (++executor->unswept >= SWEEP_COMMANDS || executor->staged_bytes >= SWEEP_BYTES) {
        executor->sweep_wanted = true;
        command->client->nudge(command->client);
        executor->unswept = executor->staged_bytes = 0;
    }
    return true;
}

static void free_pending(struct executor *executor, struct pending *pending)
{
    map_remove(&executor->events, pending->id);
    list_remove(&pending->queue->pending, &pending->node);
    CL(clReleaseEvent, pending->event);
    if (pending->first)
        CL(clReleaseEvent, pending->first);
    free(pending->staging);
    free(pending);
}

void forget_pending(struct executor *executor, struct queue *queue)
{
    list_for_each_safe (struct pending, pending, &queue->pending)
        free_pending(executor, pending);
}

void send_read_data(struct client *client, uint64_t event, struct bytes data)
{
    for (size_t offset = 0; offset < data.size; offset += PIECE_SIZE) {
        struct bytes piece = bytes_from(data, offset);
        piece.size = MIN(piece.size, PIECE_SIZE);
        client->deliver(client,
                        &(struct message){OP_READ_DATA, .read_data = {event, offset, piece}},
                        piece.size == PIECE_SIZE ? SEND_NOW : SEND_HELD);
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
    if (pending->status) {
        if (pending->id)
            report_failure(client, pending->id, pending->status);
        send_reply(client, 0, (struct reply_fields){.status = pending->status});
    } else if (pending->id) {
        struct bytes known = read_times(pending, times) ? BYTES_OF(times) : (struct bytes){0};
        client->deliver(
            client, &(struct message){OP_COMPLETED, .completed = {pending->id, 0, known}}, urgency);
    }
}

static void refresh(struct pending *pending)
{
    if (CL_GET(clGetEventInfo, pending->event, CL_EVENT_COMMAND_EXECUTION_STATUS, pending->status))
        pending->status = CL_OUT_OF_RESOURCES;
}

static void note_end(struct executor *executor, uint64_t event)
{
    struct pending *pending = map_get(&executor->events, event);
    if (!pending)
        return;
    pending->over = true;
    if (in_order(pending->queue))
        pending->queue->finished = MAX(pending->queue->finished, pending->version);
}

struct watch {
    struct node node;
    struct executor *executor;
    uint64_t event;
};

void take_callbacks(struct executor *executor)
{
    pthread_mutex_lock(&executor->owner_lock);
    list_for_each_safe (struct watch, watch, &executor->called_back) {
        note_end(executor, watch->event);
        list_remove(&executor->called_back, &watch->node);
        free(watch);
    }
    pthread_mutex_unlock(&executor->owner_lock);
}

/* Looks at the commands that have not been seen to finish, and returns whether any now has. */
static bool look(struct client *client)
{
    bool found = false;
    list_for_each (struct queue, queue, &client->executor->queues) {
        list_for_each (struct pending, pending, &queue->pending) {
            if (pending->status <= CL_COMPLETE)
                continue;
            refresh(pending);
            /* A driver may bring a status up to date after other signs of the end. */
            if (pending->status > CL_COMPLETE &&
                (pending->over || pending->version <= queue->finished)) {
                await_event(pending->event);
                refresh(pending);
            }
            if (pending->status > CL_COMPLETE) {
                if (!in_order(queue))
                    continue;
                break;
            }
            found = true;
            if (pending->delivers && !pending->status)
                send_read_data(client, pending->id,
                               (struct bytes){pending->staging, pending->staged});
        }
    }
    return found;
}

/*
 * No sign of completion may overtake the data of a read that it depends on, which can be on a queue
 * that was looked at a moment too early. So look until nothing changes, and report only then.
 */
void sweep(struct client *client, enum urgency urgency)
{
    struct executor *executor = client->executor;
    while (look(client))
        continue;
    forward_output(client);
    list_for_each (struct queue, queue, &executor->queues) {
        list_for_each_safe (struct pending, pending, &queue->pending) {
            if (pending->status <= CL_COMPLETE) {
                report(client, pending, urgency);
                free_pending(executor, pending);
            } else if (in_order(queue)) {
                break;
            }
        }
    }
    executor->unswept = executor->staged_bytes = 0;
}

struct job *run_flush(struct client *client, const struct message *message)
{
    struct queue *queue = object_find(client->executor, message->flush.queue, KIND_QUEUE);
    return reply(client, message, queue ? CL(clFlush, queue->handle) : CL_INVALID_COMMAND_QUEUE);
}

static void report_and_reply(struct job *job)
{
    sweep(job->client, SEND_HELD);
    send_reply(job->client, job->tag, (struct reply_fields){.status = job->status});
}

struct finish_job {
    struct job job;
    uint64_t version;
};

static void wait_finish(struct job *job)
{
    const struct queue *queue = (struct queue *)job->subject;
    job->status = finish_queue(queue->context, queue->handle);
}

static void end_finish(struct job *job)
{
    struct queue *queue = (struct queue *)job->subject;
    if (!job->status)
        queue->finished = MAX(queue->finished, ((struct finish_job *)job)->version);
    report_and_reply(job);
}

struct job *run_finish(struct client *client, const struct message *message)
{
    struct queue *queue = object_find(client->executor, message->finish.queue, KIND_QUEUE);
    if (!queue || !client->owns)
        return reply(client, message, CL_INVALID_COMMAND_QUEUE);
    struct finish_job *job = job_new(client, message, sizeof(*job), queue, wait_finish, end_finish);
    if (job)
        job->version = queue->version;
    return (struct job *)job;
}

struct awaited {
    uint64_t id;
    cl_event event;
};

struct wait_job {
    struct job job;
    size_t count;
    struct awaited events[];
};

/* A failure is reported with its event, and must not cut short the wait for the others. */
static void wait_events(struct job *base)
{
    struct wait_job *job = (struct wait_job *)base;
    for (size_t i = 0; i < job->count; i++) {
        await_event(job->events[i].event);
        CL(clReleaseEvent, job->events[i].event);
    }
}

static void end_wait(struct job *base)
{
    struct wait_job *job = (struct wait_job *)base;
    for (size_t i = 0; i < job->count; i++)
        note_end(base->client->executor, job->events[i].id);
    report_and_reply(base);
}

struct job *run_wait(struct client *client, const struct message *message)
{
    size_t count = word_count(message->wait.events);
    if (!client->owns)
        return reply(client, message, CL_INVALID_OPERATION);
    struct wait_job *job = job_new(client, message, sizeof(*job) + count * sizeof(struct awaited),
                                   NULL, wait_events, end_wait);
    for (size_t i = 0; job && i < count; i++) {
        struct pending *pending =
            map_get(&client->executor->events, word_at(message->wait.events, i));
        if (pending) {
            if (count > 1)
                CL(clFlush, pending->queue->handle);
            CL(clRetainEvent, pending->event);
            job->events[job->count++] = (struct awaited){pending->id, pending->event};
        }
    }
    return (struct job *)job;
}

/* On a thread of the driver's, perhaps under its locks. */
static void CL_CALLBACK watched_event_ended(cl_event event, cl_int status, void *argument)
{
    (void)event;
    struct watch *watch = argument;
    struct executor *executor = watch->executor;
    /* A command may fail while those before it still run, so a failure says nothing of them. */
    if (status == CL_COMPLETE) {
        pthread_mutex_lock(&executor->owner_lock);
        list_append(&executor->called_back, &watch->node);
        pthread_mutex_unlock(&executor->owner_lock);
    } else {
        free(watch);
    }
    if (!atomic_exchange(&executor->sweep_wanted, true))
        executor_nudge_owner(executor);
    executor_unref(executor);
}

static cl_int start_watch(struct executor *executor, struct pending *pending)
{
    struct watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return CL_OUT_OF_HOST_MEMORY;
    *watch = (struct watch){.executor = executor, .event = pending->id};
    pending->watched = true;
    executor->references++;
    cl_int status = CL(clSetEventCallback, pending->event, CL_COMPLETE, watched_event_ended, watch);
    if (status) {
        executor->references--;
        free(watch);
    }
    CL(clFlush, pending->queue->handle);
    return status;
}

/* Has an event reported as soon as it ends. If asked, replies with its status for now. */
struct job *run_watch(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    if (!client->owns)
        return reply(client, message, CL_INVALID_OPERATION);
    if (message->tag)
        sweep(client, SEND_HELD);
    struct pending *pending = map_get(&executor->events, message->watch.event);
    cl_int status = pending && !pending->watched ? start_watch(executor, pending) : CL_SUCCESS;
    send_reply(client, message->tag,
               (struct reply_fields){status, .value = pending ? (uint64_t)pending->status : 0});
    return NULL;
}

cl_int exercise_queues(struct executor *executor)
{
    list_for_each (struct queue, queue, &executor->queues) {
        cl_event marker;
        cl_int status = CL(clEnqueueMarkerWithWaitList, queue->handle, 0, NULL, &marker);
        if (status)
            return status;
        status = CL(clFinish, queue->handle);
        CL(clReleaseEvent, marker);
        if (status)
            return status;
    }
    return CL_SUCCESS;
}
