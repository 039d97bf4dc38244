#include "proxy/executor/cl/event.h"

#include "proxy/executor/cl/command.h"
#include "proxy/executor/cl/pending.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"

void take_callbacks(struct executor *executor)
{
    pthread_mutex_lock(&executor->owner_lock);
    list_for_each_safe (struct watch, watch, &executor->called_back) {
        note_end(executor, watch->event, watch->succeeded);
        list_remove(&executor->called_back, &watch->node);
        free(watch);
    }
    pthread_mutex_unlock(&executor->owner_lock);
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
    job->client->executor->waits_for_device++;
    job->status = finish_queue(queue->context, queue->handle);
    job->client->executor->waits_for_device--;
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
    base->client->executor->waits_for_device++;
    for (size_t i = 0; i < job->count; i++) {
        await_event(job->events[i].event);
        CL(clReleaseEvent, job->events[i].event);
    }
    base->client->executor->waits_for_device--;
}

static void end_wait(struct job *base)
{
    struct wait_job *job = (struct wait_job *)base;
    for (size_t i = 0; i < job->count; i++)
        note_end(base->client->executor, job->events[i].id, true);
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
    watch->succeeded = status == CL_COMPLETE;
    pthread_mutex_lock(&executor->owner_lock);
    list_append(&executor->called_back, &watch->node);
    pthread_mutex_unlock(&executor->owner_lock);
    executor_request_sweep(executor);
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

/*
 * Has an event reported when the driver calls back. With a tag it is also a poll: all that has
 * ended is reported at once, and the reply has this event's status for now.
 */
struct job *run_watch(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    if (!client->owns)
        return reply(client, message, CL_INVALID_OPERATION);
    struct pending *pending = map_get(&executor->events, message->watch.event);
    cl_int progress = pending && message->tag ? event_status(pending->event) : CL_QUEUED;
    if (progress <= CL_COMPLETE)
        note_end(executor, pending->id, !progress);
    if (message->tag) {
        sweep(client, SEND_HELD);
        pending = map_get(&executor->events, message->watch.event);
    }
    cl_int status = pending && !pending->watched ? start_watch(executor, pending) : CL_SUCCESS;
    send_reply(
        client, message->tag,
        (struct reply_fields){status, .value = pending ? (uint64_t)MAX(progress, CL_RUNNING) : 0});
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
