#include "proxy/executor/core/client.h"

#include "proxy/executor/core/device.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/state.h"

void send_answer(struct client *client, uint64_t tag, uint64_t key, struct bytes value)
{
    if (tag)
        client->deliver(client, &(struct message){OP_ANSWER, tag, .answer = {key, value}},
                        SEND_HELD);
}

void send_reply(struct client *client, uint64_t tag, struct reply_fields fields)
{
    if (tag)
        client->deliver(client, &(struct message){OP_REPLY, tag, .reply = fields}, SEND_NOW);
    else if (fields.status)
        client->deliver(client, &(struct message){OP_FAILED, .failed = {fields.status}}, SEND_NOW);
}

struct job *reply(struct client *client, const struct message *message, cl_int status)
{
    if (message->tag || status)
        send_reply(client, message->tag, (struct reply_fields){.status = status});
    return NULL;
}

void *job_new(struct client *client, const struct message *message, size_t size, void *subject,
              void (*wait)(struct job *), void (*end)(struct job *))
{
    struct job *job = calloc(1, size);
    if (!job)
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);
    *job = (struct job){client, message->tag, CL_SUCCESS, subject, wait, end};
    if (subject)
        job->subject->references++;
    client->executor->jobs++;
    return job;
}

void job_finish(struct job *job)
{
    struct executor *executor = job->client->executor;
    job->end(job);
    object_unref(executor, job->subject);
    executor->jobs--;
    free(job);
}

struct job *job_run(struct job *job)
{
    struct executor *executor = job->client->executor;
    pthread_mutex_unlock(&executor->lock);
    job->wait(job);
    pthread_mutex_lock(&executor->lock);
    job_finish(job);
    return NULL;
}

void executor_step_out(struct executor *executor)
{
    executor->jobs++;
    pthread_mutex_unlock(&executor->lock);
}

void executor_step_in(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    executor->jobs--;
}

void executor_set_owner(struct executor *executor, struct client *owner)
{
    pthread_mutex_lock(&executor->owner_lock);
    executor->owner = owner;
    pthread_mutex_unlock(&executor->owner_lock);
}

void executor_nudge_owner(struct executor *executor)
{
    pthread_mutex_lock(&executor->owner_lock);
    if (executor->owner)
        executor->owner->nudge(executor->owner);
    pthread_mutex_unlock(&executor->owner_lock);
}

void executor_request_sweep(struct executor *executor)
{
    if (!atomic_exchange(&executor->sweep_wanted, true))
        executor_nudge_owner(executor);
}

void executor_unref(struct executor *executor)
{
    if (atomic_fetch_sub(&executor->references, 1) > 1)
        return;
    list_for_each_safe (struct watch, watch, &executor->called_back)
        free(watch);
    free_devices(executor);
    map_free(&executor->objects);
    map_free(&executor->events);
    map_free(&executor->failures);
    buffer_free(&executor->waits);
    buffer_free(&executor->ended);
    buffer_free(&executor->notice);
    free(executor->name);
    free(executor);
}
