/* What the worker's Python calls. */
#include <dlfcn.h>

#include "crane/wire/bindings.h"
#include "crane/wire/bridge/bridge.h"
#include "proxy/executor/cl/command.h"
#include "proxy/executor/cl/output.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/executor.h"
#include "proxy/executor/migration/spill.h"
#include "proxy/executor/server.h"
#include "proxy/executor/sharing/activity.h"
#include "proxy/executor/sharing/allowance.h"

EXPORTED struct executor *worker_create(const char *name, const char *libraries,
                                        const char *restriction, uint64_t memory_limit,
                                        void (*changed)(void),
                                        void (*ask)(const char *, size_t, struct buffer *))
{
    struct executor *executor = executor_api.create(name, libraries, restriction);
    if (!executor || !capture_output(executor))
        return NULL;
    executor->memory_limit = memory_limit;
    executor->changed = changed;
    executor->ask = ask;
    return executor;
}

EXPORTED bool worker_listen_local(struct executor *executor, int listener)
{
    return server_listen_local(executor, listener);
}

EXPORTED bool worker_listen_remote(struct executor *executor, const char *endpoint, int listener,
                                   const uint8_t *secret_key, const char *client_keys,
                                   size_t keys_size, unsigned first_port, unsigned end_port)
{
    bridge_listen_fn *listen = sibling_symbol(BRIDGE_LIBRARY, "bridge_listen");
    if (!listen)
        complain("%s. Install Crane again.", dlerror());
    return listen && listen(&(struct service){endpoint,
                                              listener,
                                              secret_key,
                                              {client_keys, keys_size},
                                              {first_port, end_port},
                                              server_accept,
                                              executor});
}

/* Without the executor's lock, so it answers even while a driver or a stopped app holds that. */
EXPORTED struct worker_state worker_state(struct executor *executor)
{
    struct worker_state state = {
        .adopted = executor->adopted,
        .leaving = executor->leaving,
        .abandoned = executor->abandoned,
        .spilled = executor->spilled,
        .memory_wanted = executor->memory_wanted,
        .connections = executor->connections,
        .jobs = executor->jobs,
        .heard = executor->heard,
        .device_bytes = executor->device_bytes,
        .allowance = executor->allowance.size,
        .wanted_bytes = executor->allowance.wanted,
        .used_devices = executor->used_devices,
        .paused = executor->paused,
    };
    const struct activity *activity = executor->activity;
    if (activity) {
        state.busy_permille = activity_busy_permille(activity);
        state.busy_time = activity->busy_time;
        state.used_at = activity->used_at;
    }
    pthread_mutex_lock(&executor->owner_lock);
    if (executor->owner) {
        const struct channel *channel = server_channel_of(executor->owner);
        state.hung_up = channel->hung_up;
        state.silence = channel->silence;
    }
    pthread_mutex_unlock(&executor->owner_lock);
    return state;
}

EXPORTED void worker_share(struct executor *executor, const char *prefix, int64_t priority,
                           uint64_t hidden_devices)
{
    executor->hidden_devices = hidden_devices;
    activity_start(executor, prefix, priority);
}

EXPORTED void worker_hurry(struct executor *executor, bool hurries)
{
    executor->hurries = hurries;
    futex_wake_all(&executor->admissions);
}

EXPORTED void worker_allow(struct executor *executor, uint64_t size)
{
    allowance_set(executor, size);
}

EXPORTED void worker_deny(struct executor *executor)
{
    allowance_deny(executor);
}

EXPORTED void worker_close_for_spill(struct executor *executor, bool is_closing)
{
    executor->allowance.is_closing = is_closing;
    futex_wake_all(&executor->admissions);
}

/* A notice replaces one that has yet to be sent. */
EXPORTED void worker_ping(struct executor *executor, const char *notice, size_t size)
{
    if (size) {
        pthread_mutex_lock(&executor->owner_lock);
        buffer_clear(&executor->notice);
        buffer_add(&executor->notice, (struct bytes){notice, size});
        pthread_mutex_unlock(&executor->owner_lock);
    }
    executor->ping_wanted = true;
    executor_nudge_owner(executor);
}

/* Until the spill ends, no thread may keep the lock while it is stuck in a send to the app. */
EXPORTED bool worker_begin_spill(struct executor *executor, struct buffer *sizes)
{
    executor->spill_wanted = true;
    bool locked = mutex_lock_soon(&executor->lock), begun = locked && spill_begin(executor, sizes);
    executor->spill_wanted = begun;
    if (locked)
        pthread_mutex_unlock(&executor->lock);
    return begun;
}

EXPORTED void worker_release_memory(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    spill_release_memory(executor);
    pthread_mutex_unlock(&executor->lock);
}

EXPORTED bool worker_allocate_memory(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    bool allocated = spill_allocate_memory(executor);
    pthread_mutex_unlock(&executor->lock);
    return allocated;
}

EXPORTED void worker_end_spill(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    spill_end(executor);
    executor->spill_wanted = false;
    pthread_mutex_unlock(&executor->lock);
}

EXPORTED void worker_append(struct buffer *buffer, const char *data, size_t size)
{
    buffer_add(buffer, (struct bytes){data, size});
}

EXPORTED void worker_free(struct buffer *buffer)
{
    buffer_free(buffer);
}

struct caller {
    struct client client;
    struct buffer *replies;
};

static void collect(struct client *client, const struct message *message, enum urgency urgency)
{
    (void)urgency;
    packet_encode(container_of(client, struct caller, client)->replies, message, NULL);
}

/* Runs one message to its end. A fetch or a store uses `bulk` in place. */
EXPORTED bool worker_call(struct executor *executor, const char *packet, size_t size, void *bulk,
                          size_t bulk_size, struct buffer *replies)
{
    struct caller caller = {{executor, collect, .greeted = true, .is_worker = true}, replies};
    struct message message;
    if (!packet_take(&(struct bytes){packet, size}, &message))
        return false;
    if (message.op == OP_FETCH) {
        message.fetch.into = bulk;
        caller.client.reads_frozen = message.fetch.frozen;
    } else if (message.op == OP_STORE) {
        message.store.bytes = (struct bytes){bulk, bulk_size};
    }
    struct job *job = executor_api.run(&caller.client, &message);
    if (job) {
        executor_api.wait_job(job);
        executor_api.end_job(job);
    }
    return !replies->failed;
}

struct ask_job {
    struct job job;
    struct buffer request, reply;
};

static void wait_ask(struct job *base)
{
    struct ask_job *job = (struct ask_job *)base;
    base->client->executor->ask(job->request.data, job->request.size, &job->reply);
}

static void end_ask(struct job *base)
{
    struct ask_job *job = (struct ask_job *)base;
    send_reply(base->client, base->tag, (struct reply_fields){.text = buffer_bytes(&job->reply)});
    buffer_free(&job->request);
    buffer_free(&job->reply);
}

/* A request for the worker's Python. An executor inside an app has none. */
struct job *run_ask(struct client *client, const struct message *message)
{
    if (!client->executor->ask)
        return reply(client, message, CL_INVALID_OPERATION);
    struct ask_job *job = job_new(client, message, sizeof(*job), NULL, wait_ask, end_ask);
    if (job)
        buffer_add(&job->request, message->ask.request);
    return (struct job *)job;
}
