/* The executor's life, and the dispatch of messages. */
#include "proxy/executor/executor.h"
#include "proxy/executor/cl/command.h"
#include "proxy/executor/cl/event.h"
#include "proxy/executor/cl/output.h"
#include "proxy/executor/cl/pending.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/cl/transfer.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/device.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/migration/baseline.h"
#include "proxy/executor/migration/freeze.h"
#include "proxy/executor/migration/scan.h"
#include "proxy/executor/migration/serial.h"
#include "proxy/executor/migration/spill.h"
#include "proxy/executor/server.h"
#include "proxy/executor/sharing/gate.h"

static void wait_job(struct job *job)
{
    job->wait(job);
}

static void end_job(struct job *job)
{
    struct executor *executor = job->client->executor;
    pthread_mutex_lock(&executor->lock);
    job_finish(job);
    pthread_mutex_unlock(&executor->lock);
}

static void note_work(struct executor *executor)
{
    executor->work++;
    if (executor->activity)
        activity_note_work(executor->activity);
}

static int64_t admit(struct executor *executor)
{
    struct activity *activity = executor->activity;
    return activity && !executor->hurries ? gate_admit(activity) : 0;
}

static struct job *run(struct client *client, const struct message *message)
{
#define HANDLER_ENTRY(op, name) [op] = run_##name,
    static struct job *(*const handlers[OP_LIMIT])(struct client *, const struct message *) = {
        FOR_EACH_EXECUTOR_MESSAGE(HANDLER_ENTRY)};
    struct executor *executor = client->executor;
    bool allowed = handlers[message->op] && (client->greeted || message->op == OP_HELLO);

    /* Only a change matters, so a count that is lost does not. */
    if (client->owns || !executor->adopted)
        atomic_store_explicit(&executor->heard, executor->heard + 1, memory_order_relaxed);
    /* A migrator's sign that the worker lives must not wait for a long transfer. */
    if (message->op == OP_HELLO && !client->owns)
        return run_hello(client, message);

    pthread_mutex_lock(&executor->lock);
    if (executor->spilling && spill_holds_up(message))
        spill_await_end(executor);
    if (executor->serial.is_on && client->owns)
        serial_await_turn(client, message);
    if (executor->freeze && client->owns)
        freeze_preserve(executor, message);
    struct job *job = allowed ? handlers[message->op](client, message)
                              : reply(client, message, CL_INVALID_OPERATION);
    if ((message->queue && client->owns) || message->op == OP_CREATE_QUEUE)
        note_work(executor);
    if (job && executor->serial.is_on && client->owns)
        job = job_run(job);
    pthread_mutex_unlock(&executor->lock);
    return job;
}

static void ping(struct client *owner)
{
    struct executor *executor = owner->executor;
    pthread_mutex_lock(&executor->owner_lock);
    struct buffer notice = executor->notice;
    executor->notice = (struct buffer){0};
    pthread_mutex_unlock(&executor->owner_lock);
    owner->deliver(owner, &(struct message){OP_PING, .ping = {buffer_bytes(&notice)}}, SEND_NOW);
    buffer_free(&notice);
}

static void poll_client(struct client *client)
{
    struct executor *executor = client->executor;
    if (!executor->sweep_wanted && !executor->ping_wanted)
        return;
    pthread_mutex_lock(&executor->lock);
    if (client->owns) {
        if (atomic_exchange(&executor->sweep_wanted, false)) {
            take_callbacks(executor);
            sweep(client, SEND_NOW);
        }
        if (atomic_exchange(&executor->ping_wanted, false))
            ping(client);
    }
    pthread_mutex_unlock(&executor->lock);
}

void client_leave(struct client *client)
{
    struct executor *executor = client->executor;
    pthread_mutex_lock(&executor->lock);
    abandon_incoming(client);
    drop_scanners(executor, client, NULL);
    freeze_drop(executor, client);
    if (client->owns)
        executor_set_owner(executor, NULL);
    pthread_mutex_unlock(&executor->lock);
}

struct job *run_hello(struct client *client, const struct message *message)
{
    client->greeted = message->hello.version == WIRE_VERSION &&
                      bytes_equal(message->hello.worker, text_bytes(client->executor->name));
    send_reply(client, message->tag,
               (struct reply_fields){client->greeted ? CL_SUCCESS : CL_INVALID_PLATFORM,
                                     .value = WIRE_VERSION});
    return NULL;
}

/* The reply follows a command on each queue, so it shows that the device works for the app. */
struct job *run_adopt(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    bool is_taken = executor->adopted || (executor->owner && !client->owns);
    cl_int status = is_taken                   ? CL_INVALID_OPERATION
                    : executor->selected_count ? exercise_queues(executor)
                                               : CL_DEVICE_NOT_FOUND;
    if (!status) {
        discard_output();
        abandon_incoming(client);
        executor->serial.is_on = false;
        executor->paused = (int64_t)message->adopt.paused_ns;
        executor->adopted = client->owns = true;
        client->on_accelerator = true;
        for (size_t i = 0; i < executor->selected_count; i++) {
            client->discrete |= is_discrete(executor->selected[i]);
            client->on_accelerator &= !(executor->selected[i]->type & CL_DEVICE_TYPE_CPU);
        }
        executor_set_owner(executor, client);
        /* A request from before now has reached nobody, and would hide the next. */
        executor->sweep_wanted = false;
    }
    send_answer(client, message->tag, CRANE_FREEZES, text_bytes("1"));
    if (!status && device_has_svm(executor->selected[0]))
        send_answer(client, message->tag, CRANE_POINTERS, text_bytes("1"));
    const char *name = status ? NULL : executor->selected[0]->name;
    send_reply(client, message->tag,
               (struct reply_fields){status, executor->memory_limit, text_bytes(name)});
    return NULL;
}

struct job *run_get_busy(struct client *client, const struct message *message)
{
    const struct activity *activity = client->executor->activity;
    uint64_t used = client->executor->used_devices;
    send_reply(client, message->tag,
               (struct reply_fields){.value = activity ? activity_busy_permille(activity) : 0,
                                     .text = BYTES_OF(used)});
    return NULL;
}

struct job *run_pong(struct client *client, const struct message *message)
{
    if (message->pong.leaving)
        client->executor->leaving = true;
    return reply(client, message, CL_SUCCESS);
}

static void forget(struct executor *executor, const struct object *object)
{
    if (object->kind == KIND_CONTEXT)
        drop_scanners(executor, NULL, (const struct context *)object);
    else if (object->kind == KIND_MEMORY)
        drop_baselines(executor, (const struct memory *)object);
}

static struct executor *create(const char *name, const char *libraries, const char *restriction)
{
    struct executor *executor = malloc(sizeof(*executor));
    if (!executor)
        return NULL;
    *executor = (struct executor){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .owner_lock = PTHREAD_MUTEX_INITIALIZER,
        .references = 1,
        .name = strdup(name),
        .listener = -1,
        .allowance.size = UINT64_MAX,
        .spill_ended = PTHREAD_COND_INITIALIZER,
        .thawed = PTHREAD_COND_INITIALIZER,
        .forget = forget,
    };
    load_drivers(executor, libraries, restriction);
    return executor;
}

/* Gives the device back at once. Visitors that are still connected find nothing to work on. */
static void destroy(struct executor *executor)
{
    server_stop_listening(executor);
    activity_stop(executor);
    pthread_mutex_lock(&executor->lock);
    executor_set_owner(executor, NULL);
    release_all_objects(executor);
    executor->selected_count = 0;
    pthread_mutex_unlock(&executor->lock);
    executor_unref(executor);
}

EXPORTED const struct executor_api executor_api = {
    create,      server_listen_privately, destroy, run, wait_job, end_job,
    poll_client, activity_start,          admit,
};
