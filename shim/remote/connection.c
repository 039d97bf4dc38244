#include "shim/remote/connection.h"

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "crane/wire/bridge/bridge.h"
#include "crane/wire/transport/local.h"
#include "shim/core/call.h"
#include "shim/core/trace.h"
#include "shim/remote/handlers.h"
#include "shim/remote/journal.h"
#include "shim/remote/loss.h"
#include "shim/remote/receive.h"
#include "shim/remote/silence.h"

#define ROOM_PATIENCE (200 * MILLISECOND)
#define MAX_QUICK_WRITE ((size_t)16 << 10)

/* Handles all that has come. It never sends, so it is safe in the middle of a send. */
static void pump(void *argument)
{
    struct connection *connection = argument;
    struct message message;
    bool broken = connection->channel->broken;
    while (!connection->lost && channel_next(connection->channel, &message))
        connection_receive(connection, &message);
    if (broken && !connection->lost && !connection->retired)
        connection_lose(connection);
    if (connection->channel->silence || connection->unreachable)
        connection_check_silence(connection);
}

/* Leaves the channel to the background thread. */
static void stop_listening(struct connection *connection)
{
    channel_set_reader(connection->channel, READER_ASLEEP);
    if (channel_has_news(connection->channel))
        channel_notify(connection->channel);
}

void connection_evict_listener(struct connection *connection)
{
    if (!connection->listener)
        return;
    connection->listener = NULL;
    channel_wake_readers(connection->channel);
    stop_listening(connection);
}

static void lend_lock(bool lent)
{
    pthread_mutex_lock(&app.loan_lock);
    app.lock_is_lent = lent;
    pthread_mutex_unlock(&app.loan_lock);
}

static void await_room(void *argument, size_t size, int64_t deadline)
{
    struct connection *connection = argument;
    call_admit_overdue_signals();
    call_defer_signals();
    pump(connection);
    lend_lock(true);
    channel_wait_for_room(connection->channel, size, deadline);
    lend_lock(false);
}

static void stop_waiting(struct connection *connection)
{
    if (!--connection->waiters && connection->retired)
        announce_change();
}

void connection_await_room(struct connection *connection, size_t size)
{
    struct channel *channel = connection->channel;
    size = MIN(size, RING_STEP);
    connection->waiters++;
    while (!channel_has_room(channel, size) && !channel->broken) {
        channel_flush(channel, SEND_NOW);
        bool deferred = call_unlock();
        channel_wait_for_room(channel, size, now() + ROOM_PATIENCE);
        call_relock(deferred);
    }
    stop_waiting(connection);
}

static void *receive_from_channel(void *argument)
{
    struct connection *connection = argument;
    pthread_mutex_lock(&app.lock);
    while (!connection->retired && !connection->lost) {
        uint32_t ticket = channel_ticket(connection->channel);
        if (!connection->listener) {
            channel_set_reader(connection->channel, READER_AWAKE);
            pump(connection);
            if (connection == app.connection)
                send_deferred();
            channel_set_reader(connection->channel, READER_ASLEEP);
            if (channel_has_news(connection->channel))
                continue;
        }
        pthread_mutex_unlock(&app.lock);
        channel_wait(connection->channel, ticket, READER_ASLEEP, NEVER);
        pthread_mutex_lock(&app.lock);
    }
    connection_await_successor(connection);
    pthread_mutex_unlock(&app.lock);
    return NULL;
}

static void *receive_from_executor(void *argument)
{
    struct connection *connection = argument;
    for (bool retired = false; !retired;) {
        uint32_t seen = connection->nudges;
        pthread_mutex_lock(&app.lock);
        retired = connection->retired;
        if (connection == app.connection) {
            connection->api->poll(&connection->client);
            send_deferred();
        }
        pthread_mutex_unlock(&app.lock);
        if (!retired)
            futex_await(&connection->nudges, seen, NEVER);
    }
    return NULL;
}

static void deliver_directly(struct client *client, const struct message *message,
                             enum urgency urgency)
{
    (void)urgency;
    connection_receive(container_of(client, struct connection, client), message);
}

static void nudge_directly(struct client *client)
{
    futex_wake_all(&container_of(client, struct connection, client)->nudges);
}

static void *load(const char *library, const char *symbol, struct buffer *problem)
{
    void *address = sibling_symbol(library, symbol);
    if (!address)
        buffer_printf(problem,
                      "the app cannot load a library: %s. Raise its `ulimit -n` or `ulimit -v` if "
                      "it is near either, or else install Crane again",
                      dlerror());
    return address;
}

/* Its socket is for migrators, which reach this executor as they do a worker's. */
static bool open_direct(struct connection *connection, const struct connect_fields *location,
                        struct buffer *problem)
{
    AUTO_FREE char *name = bytes_dup(location->worker);
    AUTO_FREE char *libraries = bytes_dup(location->libraries);
    connection->api = load(EXECUTOR_LIBRARY, "executor_api", problem);
    if (!name || !libraries || !connection->api)
        return false;
    connection->client = (struct client){connection->api->create(name, libraries, ""),
                                         deliver_directly, nudge_directly};
    AUTO_FREE char *rosters = bytes_dup(location->rosters);
    if (connection->client.executor && rosters && *rosters)
        connection->api->share(connection->client.executor, rosters, location->priority);
    return connection->client.executor &&
           connection->api->listen_privately(connection->client.executor, connection->path);
}

struct bridging {
    void *connect;
    struct connection *connection;
    const struct connect_fields *location;
};

static long connect_bridge(void *argument)
{
    struct bridging *bridging = argument;
    const struct connect_fields *location = bridging->location;
    const char *endpoint = bridging->connection->path;
    bridging->connection->channel =
        location->route == ROUTE_TLS
            ? ((bridge_connect_tls_fn *)bridging->connect)(endpoint, location->server_key.data,
                                                           false)
            : ((bridge_connect_fn *)bridging->connect)(endpoint, location->server_key.data,
                                                       location->public_key.data,
                                                       location->secret_key.data);
    return 0;
}

static bool has_keys(const struct connect_fields *location)
{
    return location->server_key.size == KEY_SIZE &&
           (location->route == ROUTE_TLS ||
            (location->public_key.size == KEY_SIZE && location->secret_key.size == KEY_SIZE));
}

static bool open_route(struct connection *connection, const struct connect_fields *location,
                       struct buffer *problem)
{
    if (connection->direct)
        return open_direct(connection, location, problem);
    if (location->route == ROUTE_SHM) {
        connection->channel = local_channel_connect(connection->path);
    } else if (has_keys(location)) {
        const char *name = location->route == ROUTE_TLS ? "bridge_connect_tls" : "bridge_connect";
        /* This thread may be running a library's constructor, and so hold the loader's lock. */
        struct bridging bridging = {load(BRIDGE_LIBRARY, name, problem), connection, location};
        if (bridging.connect)
            private_call(connect_bridge, &bridging);
    }
    if (!connection->channel)
        return false;
    app_close_on_fork(connection->channel->socket);
    connection->channel->stalled = await_room;
    connection->channel->stalled_context = connection;
    return true;
}

static void free_connection(struct connection *connection)
{
    if (connection->channel) {
        app_forget_socket(connection->channel->socket);
        channel_close(connection->channel);
    }
    if (connection->client.executor) {
        connection->api->destroy(connection->client.executor);
        unlink(connection->path);
    }
    buffer_free(&connection->device_name);
    free(connection->path);
    free(connection);
}

static bool greet(struct connection *connection, const struct connect_fields *location,
                  int64_t deadline, struct buffer *problem)
{
    struct request hello = {.deadline = deadline};
    if (!connection_call(connection,
                         &(struct message){OP_HELLO, .hello = {WIRE_VERSION, location->worker}},
                         &hello))
        return true;
    if (hello.value && hello.value != WIRE_VERSION)
        buffer_printf(problem,
                      "the worker speaks version %zu of Crane's protocol, and this app version %d. "
                      "Install the same Crane on both hosts",
                      (size_t)hello.value, WIRE_VERSION);
    else
        buffer_printf(problem, "the worker at %s does not answer the app", connection->path);
    return false;
}

struct connection *connection_open(const struct connect_fields *location, int64_t deadline,
                                   struct buffer *problem)
{
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return NULL;
    *connection = (struct connection){
        .direct = location->route == ROUTE_DIRECT,
        .streaming = shortcut_disabled("batch") ? SEND_NOW : SEND_BATCHED,
        .path = bytes_dup(location->address),
    };
    /* Loading a driver or libzmq takes long, and an app that is running should not stand still. */
    bool running = app.device_count;
    if (running)
        pthread_mutex_unlock(&app.lock);
    bool opened =
        connection->path && open_route(connection, location, problem) &&
        thread_start(&connection->receiver, "crane-receive",
                     connection->direct ? receive_from_executor : receive_from_channel, connection);
    if (!opened) {
        if (!problem->size)
            buffer_printf(problem, "the app cannot connect to its worker at %.*s: %s",
                          (int)location->address.size, (const char *)location->address.data,
                          explain_error(errno));
        free_connection(connection);
    }
    if (running)
        pthread_mutex_lock(&app.lock);
    if (opened && !greet(connection, location, deadline, problem)) {
        connection_close(connection);
        return NULL;
    }
    return opened ? connection : NULL;
}

bool connection_adopt(struct connection *connection, int64_t paused, int64_t deadline)
{
    __attribute__((cleanup(answers_free))) struct answers answers = {0};
    struct request request = {deadline, &answers, &connection->device_name};
    cl_int status = connection_call(
        connection, &(struct message){OP_ADOPT, .adopt = {(uint64_t)paused}}, &request);
    connection->memory_limit = request.value;
    connection->freezes = answers_get(&answers, CRANE_FREEZES).data;
    connection->has_svm = answers_get(&answers, CRANE_POINTERS).data;
    if (connection->channel)
        connection->channel->precious = !status;
    return !status && !connection->lost;
}

void connection_close(struct connection *connection)
{
    connection->retired = true;
    while (connection->jobs_aside || connection->waiters)
        await_change(NEVER);
    pthread_mutex_unlock(&app.lock);
    if (connection->direct)
        nudge_directly(&connection->client);
    else
        channel_wake_readers(connection->channel);
    pthread_join(connection->receiver, NULL);
    free_connection(connection);
    pthread_mutex_lock(&app.lock);
}

/* A send that wakes its reader, or copies much, takes longer than deferring signals does. */
static bool is_quick(const struct connection *connection, const struct message *message,
                     enum urgency urgency)
{
    return urgency == SEND_BATCHED && !channel_peer_sleeps(connection->channel) &&
           (message->op != OP_WRITE || message->write.bytes.size <= MAX_QUICK_WRITE);
}

/* Drops the lock. */
static void finish_job(struct connection *connection, struct job *job)
{
    pthread_mutex_unlock(&app.lock);
    connection->api->wait_job(job);
    pthread_mutex_lock(&app.lock);
    connection->api->end_job(job);
}

struct aside {
    struct connection *connection;
    struct job *job;
};

static void *finish_job_aside(void *argument)
{
    AUTO_FREE struct aside *aside = argument;
    struct connection *connection = aside->connection;
    pthread_mutex_lock(&app.lock);
    finish_job(connection, aside->job);
    connection->jobs_aside--;
    nudge_directly(&connection->client);
    announce_change();
    pthread_mutex_unlock(&app.lock);
    return NULL;
}

/* No driver's wait has a time limit, so a request with a deadline leaves it to another thread. */
static void run_directly(struct connection *connection, const struct message *message,
                         bool has_deadline)
{
    struct job *job = connection->api->run(&connection->client, message);
    if (!job)
        return;
    struct aside *aside = has_deadline ? malloc(sizeof(*aside)) : NULL;
    if (aside) {
        *aside = (struct aside){connection, job};
        if (thread_start(NULL, "crane-wait", finish_job_aside, aside)) {
            connection->jobs_aside++;
            return;
        }
        free(aside);
    }
    finish_job(connection, job);
}

cl_int connection_send(struct connection *connection, const struct message *message,
                       enum urgency urgency)
{
    if (connection->direct) {
        run_directly(connection, message, false);
        return CL_SUCCESS;
    }
    if (!is_quick(connection, message, urgency))
        call_defer_signals();
    bool is_apps = connection == app.connection;
    if (app.journal && is_apps)
        journal_note_sent(message);
    if (!connection->lost && channel_send(connection->channel, message, urgency))
        return CL_SUCCESS;
    if (connection->lost || connection->channel->broken)
        return is_apps && journal_protects() ? CL_SUCCESS : CL_OUT_OF_RESOURCES;
    /* The journal has a message that the worker never got. */
    if (app.journal && is_apps)
        journal_drop("it is out of memory");
    return CL_OUT_OF_HOST_MEMORY;
}

static bool has_deadline(const struct request *request)
{
    return request->deadline && request->deadline != NEVER;
}

static void send_request(struct connection *connection, struct request *request)
{
    struct message *message = request->message;
    message->tag = request->tag;
    cl_int status = CL_SUCCESS;
    if (connection->direct)
        run_directly(connection, message, has_deadline(request));
    else
        status = connection_send(connection, message, SEND_HELD);
    if (status) {
        request->status = status;
        request->done = true;
    }
    message->tag = 0;
}

void connection_post(struct connection *connection, struct message *message,
                     struct request *request)
{
    request->message = message;
    request->tag = ++app.last_tag;
    list_append(&app.requests, &request->node);
    send_request(connection, request);
}

static void listen_once(struct connection *connection, struct request *request, int64_t deadline)
{
    uint32_t ticket = channel_ticket(connection->channel);
    connection->listener = request;
    channel_set_reader(connection->channel, READER_WAITING);
    if (!channel_has_news(connection->channel)) {
        bool deferred = call_unlock();
        channel_spin_and_wait(connection->channel, ticket, READER_WAITING, deadline);
        call_relock(deferred);
    }
    if (connection->listener != request)
        return;
    connection->listener = NULL;
    channel_set_reader(connection->channel, READER_AWAKE);
    pump(connection);
}

/* One waiting thread reads the channel itself, for all of them. That saves each a wake-up. */
static void await_reply(struct connection *connection, struct request *request)
{
    int64_t deadline = request->deadline ? request->deadline : NEVER;
    connection->waiters++;
    if (connection->direct) {
        while (!request->done && connection->jobs_aside && await_change(deadline))
            continue;
    } else {
        int64_t began = tracing() ? now() : 0;
        if (!connection->listener)
            channel_set_reader(connection->channel, READER_AWAKE);
        channel_flush(connection->channel, SEND_NOW);
        while (!request->done && !connection->lost && (deadline == NEVER || now() < deadline)) {
            if (connection->listener)
                await_change(deadline);
            else
                listen_once(connection, request, deadline);
            if (connection->owes_pong)
                send_deferred();
        }
        if (!connection->listener)
            stop_listening(connection);
        if (began)
            trace_round_trip(began);
    }
    stop_waiting(connection);
}

/* A replay answers the requests that are in the journal. The others changed nothing. */
cl_int connection_await(struct connection *connection, struct request *request)
{
    bool outlasts_loss = connection == app.connection && !has_deadline(request);
    await_reply(connection, request);
    while (!request->done && outlasts_loss && await_recovery() && !request->done &&
           !journal_takes(request->message->op)) {
        send_request(app.connection, request);
        await_reply(app.connection, request);
    }
    list_remove(&app.requests, &request->node);
    return request->done ? request->status : CL_OUT_OF_RESOURCES;
}

cl_int connection_call(struct connection *connection, struct message *message,
                       struct request *request)
{
    connection_post(connection, message, request);
    return connection_await(connection, request);
}

void send_deferred(void)
{
    if (app.connection && app.connection->owes_pong) {
        app.connection->owes_pong = false;
        connection_send(app.connection, &(struct message){.op = OP_PONG}, SEND_NOW);
    }
    /* A move may yet make these objects at its destination, which must then hear of their end. */
    bool releases = app.connection && !app.closed_until;
    /* Sending may free more. */
    while ((releases && app.released.size) || app.outlasting.first) {
        remote_handlers.send_markers();
        if (!releases || !app.released.size)
            continue;
        struct buffer ids = app.released;
        app.released = (struct buffer){0};
        stream(&(struct message){OP_RELEASE, .release = {buffer_bytes(&ids)}});
        buffer_free(&ids);
    }
}

/* The first only waits for all that is on its way. */
int64_t connection_round_trip(void)
{
    if (!app.connection->round_trip && !ask(&(struct message){.op = OP_WAIT})) {
        int64_t began = now();
        ask(&(struct message){.op = OP_WAIT});
        app.connection->round_trip = now() - began;
    }
    return app.connection->round_trip;
}
