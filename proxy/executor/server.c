/*
 * Each connection has a few threads, and one at a time has the turn to run its messages.
 *
 * When the app waits, the thread that read the request gives up its turn and does the waiting
 * itself. That costs no extra wake-up, lets a CPU driver use the thread for the work as it would
 * the app's, and leaves the app's other threads to be served by the next thread in line.
 */
#include "proxy/executor/server.h"

#include "crane/base/headroom.h"
#include "crane/wire/transport/local.h"
#include "crane/wire/transport/spin.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/outbox.h"
#include "proxy/executor/executor.h"
#include "proxy/executor/sharing/allowance.h"

/* How often a message that is held back gives way to notices, and looks whether its app is gone. */
#define HELD_BACK_INTERVAL (50 * MILLISECOND)

struct connection {
    struct client client;
    struct channel *channel;
    struct outbox outbox; /* flushed by the thread that has the turn */
    pthread_mutex_t turn;
    _Atomic unsigned threads, waiting;
    _Atomic bool nudged;
    bool dozes, may_spin;
    struct spin_policy spin; /* under the turn */
};

static struct connection *connection_of(struct client *client)
{
    return container_of(client, struct connection, client);
}

const struct channel *server_channel_of(struct client *client)
{
    return connection_of(client)->channel;
}

static void nudge(struct client *client)
{
    struct connection *connection = connection_of(client);
    connection->nudged = true;
    channel_notify(connection->channel);
}

/* A visitor never holds up the executor. The app does, which saves a copy, until it is given up on.
 */
static bool send_or_keep(struct connection *connection, const struct message *message,
                         enum urgency urgency)
{
    struct client *client = &connection->client;
    struct channel *channel = connection->channel;
    if (client->owns && !connection->outbox.in_use &&
        channel_await_room(channel, RING_STEP, &client->executor->spill_wanted))
        return channel_send(channel, message, urgency);
    if (channel->broken || !outbox_put(&connection->outbox, message))
        return false;
    if (client->owns)
        nudge(client);
    return true;
}

static void deliver(struct client *client, const struct message *message, enum urgency urgency)
{
    struct connection *connection = connection_of(client);
    if (send_or_keep(connection, message, urgency) || connection->channel->broken)
        return;
    /* It was too long to encode. */
    if (message->op == OP_REPLY && message->reply.text.size)
        send_reply(client, message->tag, (struct reply_fields){.status = CL_OUT_OF_HOST_MEMORY});
    else
        channel_break(connection->channel);
}

static void announce(struct executor *executor)
{
    if (executor->changed)
        executor->changed();
}

static void leave(struct connection *connection)
{
    struct executor *executor = connection->client.executor;
    if (atomic_fetch_sub(&connection->threads, 1) > 1)
        return;
    client_leave(&connection->client);
    channel_close(connection->channel);
    buffer_free(&connection->outbox.packets);
    free(connection);
    executor->connections--;
    announce(executor);
    executor_unref(executor);
}

static void *serve(void *argument);

static bool add_thread(struct connection *connection)
{
    connection->threads++;
    if (thread_start(NULL, "crane-serve", serve, connection))
        return true;
    connection->threads--;
    return false;
}

static bool has_work(const struct connection *connection)
{
    return connection->nudged || channel_has_news(connection->channel);
}

static void catch_up(struct connection *connection)
{
    if (connection->nudged && atomic_exchange(&connection->nudged, false))
        executor_api.poll(&connection->client);
    outbox_flush(&connection->outbox, connection->channel);
}

/* For memory, and for more urgent apps. False if the channel breaks first. */
static bool await_admission(struct connection *connection, const struct message *message)
{
    struct client *client = &connection->client;
    struct executor *executor = client->executor;
    bool is_gated = client->owns && keeps_device_busy(message->op);
    for (;;) {
        uint32_t seen = executor->admissions;
        int64_t until = !allowance_admits(client, message) ? NEVER
                        : is_gated                         ? executor_api.admit(executor)
                                                           : 0;
        if (!until || connection->channel->broken)
            return !until;
        int64_t soon = now() + HELD_BACK_INTERVAL;
        futex_await(&executor->admissions, seen, MIN(until, soon));
        catch_up(connection);
    }
}

/* Runs messages until there are none, or until one of the app's has to wait. */
static struct job *take_turn(struct connection *connection, bool *worked)
{
    struct client *client = &connection->client;
    struct message message;
    for (;;) {
        catch_up(connection);
        if (!channel_next(connection->channel, &message) || !await_admission(connection, &message))
            return NULL;
        /* After a request, the app waits for the reply, and a timer would be a waste. */
        *worked = !message.tag;
        struct job *job = executor_api.run(client, &message);
        allowance_settle(client->executor, &message);
        if (message.op == OP_ADOPT)
            connection->channel->precious = client->owns;
        if (message.op == OP_ADOPT || message.op == OP_CREATE_QUEUE ||
            (message.op == OP_PONG && message.pong.leaving))
            announce(client->executor);
        if (!job)
            continue;
        if (client->owns) {
            atomic_store(&connection->channel->seen, connection->channel->taken);
            return job;
        }
        executor_api.wait_job(job);
        executor_api.end_job(job);
    }
}

static void wait_aside(struct connection *connection, struct job *job)
{
    if (++connection->waiting == connection->threads)
        add_thread(connection);
    channel_set_reader(connection->channel, READER_ASLEEP);
    if (has_work(connection))
        channel_notify(connection->channel);
    executor_api.wait_job(job);
    /* The app's next call may come at once, and this thread is about to look for it. */
    channel_set_reader(connection->channel, READER_AWAKE);
    executor_api.end_job(job);
    connection->waiting--;
}

static void *serve(void *argument)
{
    struct connection *connection = argument;
    struct channel *channel = connection->channel;

    while (!channel->broken) {
        uint32_t ticket = channel_ticket(channel);
        int64_t deadline = NEVER;
        /* If another thread has the turn, it looks again after giving it up. */
        if (!pthread_mutex_trylock(&connection->turn)) {
            bool worked = false;
            channel_set_reader(channel, READER_AWAKE);
            struct job *job = take_turn(connection, &worked);
            if (connection->may_spin && connection->client.on_accelerator)
                spin_review(&connection->spin, &channel->in, &channel->out);
            pthread_mutex_unlock(&connection->turn);
            if (job) {
                wait_aside(connection, job);
                continue;
            }
            if (worked && connection->dozes)
                deadline = now() + DOZE_TIME;
            channel_set_reader(channel, deadline == NEVER ? READER_ASLEEP : READER_DOZING);
            if (has_work(connection))
                continue;
        }
        if (!channel->broken)
            channel_spin_and_wait(channel, ticket, READER_ASLEEP, deadline);
    }
    /* The other threads may be in the driver for long, and the worker need not wait for them. */
    struct executor *executor = connection->client.executor;
    if (connection->client.owns)
        executor->abandoned = true;
    announce(executor);
    leave(connection);
    return NULL;
}

static size_t stack_size(void)
{
    pthread_attr_t defaults;
    size_t size = 0;
    if (!pthread_getattr_default_np(&defaults)) {
        pthread_attr_getstacksize(&defaults, &size);
        pthread_attr_destroy(&defaults);
    }
    return size;
}

void server_accept(void *argument, struct channel *channel)
{
    struct executor *executor = argument;
    struct connection *connection = can_spare(stack_size()) ? malloc(sizeof(*connection)) : NULL;
    if (!connection) {
        channel_close(channel);
        return;
    }
    *connection = (struct connection){
        .client = {executor, deliver, nudge},
        .channel = channel,
        .outbox.lock = PTHREAD_MUTEX_INITIALIZER,
        .turn = PTHREAD_MUTEX_INITIALIZER,
        .threads = 1,
        /* Over a network, the app's end makes the batches. */
        .dozes = !channel->wait && !shortcut_disabled("batch"),
        .may_spin = !channel->wait && !shortcut_disabled("spin"),
    };
    executor->references++;
    executor->connections++;
    add_thread(connection);
    leave(connection);
}

static void *accept_local(void *argument)
{
    struct executor *executor = argument;
    for (int socket; (socket = local_accept(executor->listener)) >= 0;) {
        struct channel *channel = local_channel_accept(socket);
        if (channel)
            server_accept(executor, channel);
    }
    return NULL;
}

bool server_listen_local(struct executor *executor, int listener)
{
    executor->listener = listener;
    if (listener >= 0 && thread_start(&executor->acceptor, "crane-accept", accept_local, executor))
        return true;
    private_close(listener);
    executor->listener = -1;
    return false;
}

bool server_listen_privately(struct executor *executor, const char *path)
{
    return private_start() && server_listen_local(executor, local_listen(path));
}

void server_stop_listening(struct executor *executor)
{
    if (executor->listener < 0)
        return;
    socket_shut_down(executor->listener);
    pthread_join(executor->acceptor, NULL);
    private_close(executor->listener);
}
