#include "shim/link.h"

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "crane/wire/bridge.h"
#include "crane/wire/local.h"
#include "shim/call.h"
#include "shim/command.h"
#include "shim/trace.h"

#define MAX_VERDICTS 65536
#define ROOM_PATIENCE (200 * MILLISECOND)
#define MAX_QUICK_WRITE ((size_t)16 << 10)

/* Handles all that has come. It never sends, so it is safe in the middle of a send. */
static void pump(void *argument)
{
    struct link *link = argument;
    struct message message;
    bool broken = link->channel->broken;
    while (!link->lost && channel_next(link->channel, &message))
        link_receive(link, &message);
    if (broken && !link->lost && !link->retired)
        link_lose(link);
    if (link->channel->silence || link->unreachable)
        link_check_silence(link);
}

/* Leaves the channel to the background thread. */
static void stop_listening(struct link *link)
{
    ring_attend(&link->channel->in, READER_ASLEEP);
    if (channel_has_news(link->channel))
        ring_notify(&link->channel->in, true);
}

void link_evict_listener(struct link *link)
{
    if (!link->listener)
        return;
    link->listener = NULL;
    ring_wake_all(&link->channel->in);
    stop_listening(link);
}

static void lend_lock(bool lent)
{
    pthread_mutex_lock(&app.loan_lock);
    app.lock_is_lent = lent;
    pthread_mutex_unlock(&app.loan_lock);
}

static void await_room(void *argument, size_t size, int64_t deadline)
{
    struct link *link = argument;
    call_admit_overdue_signals();
    call_defer_signals();
    pump(link);
    lend_lock(true);
    ring_wait_for_space(&link->channel->out, size, deadline);
    lend_lock(false);
}

void link_await_room(struct link *link, size_t size)
{
    struct channel *channel = link->channel;
    size = MIN(size, RING_STEP);
    while (channel->written + size > channel->room_until &&
           channel->written + size > ring_tail(&channel->out) + RING_SIZE && !channel->broken) {
        channel_flush(channel, SEND_NOW);
        bool deferred = call_unlock();
        ring_wait_for_space(&channel->out, size, now() + ROOM_PATIENCE);
        call_relock(deferred);
    }
}

static void *receive_from_channel(void *argument)
{
    struct link *link = argument;
    struct ring *in = &link->channel->in;
    pthread_mutex_lock(&app.lock);
    while (!link->retired && !link->lost) {
        uint32_t bell = ring_bell(in);
        if (!link->listener) {
            ring_attend(in, READER_AWAKE);
            pump(link);
            if (link == app.link)
                send_deferred();
            ring_attend(in, READER_ASLEEP);
            if (channel_has_news(link->channel))
                continue;
        }
        pthread_mutex_unlock(&app.lock);
        ring_wait_for_data(in, bell, READER_ASLEEP, NEVER);
        pthread_mutex_lock(&app.lock);
    }
    pthread_mutex_unlock(&app.lock);
    return NULL;
}

static void *receive_from_executor(void *argument)
{
    struct link *link = argument;
    for (bool retired = false; !retired;) {
        uint32_t seen = link->nudges;
        pthread_mutex_lock(&app.lock);
        retired = link->retired;
        if (link == app.link) {
            link->api->poll(&link->client);
            send_deferred();
        }
        pthread_mutex_unlock(&app.lock);
        if (!retired)
            futex_await(&link->nudges, seen, NEVER);
    }
    return NULL;
}

static void deliver_directly(struct client *client, const struct message *message,
                             enum urgency urgency)
{
    (void)urgency;
    link_receive(container_of(client, struct link, client), message);
}

static void nudge_directly(struct client *client)
{
    futex_wake_all(&container_of(client, struct link, client)->nudges);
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
static bool open_direct(struct link *link, const struct connect_fields *place,
                        struct buffer *problem)
{
    AUTO_FREE char *name = bytes_dup(place->worker);
    AUTO_FREE char *libraries = bytes_dup(place->libraries);
    link->api = load(EXECUTOR_LIBRARY, "executor_api", problem);
    if (!name || !libraries || !link->api)
        return false;
    link->client =
        (struct client){link->api->create(name, libraries, ""), deliver_directly, nudge_directly};
    return link->client.executor && link->api->listen_privately(link->client.executor, link->path);
}

struct bridging {
    bridge_connect_fn *connect;
    struct link *link;
    const struct connect_fields *place;
};

static long connect_bridge(void *argument)
{
    struct bridging *bridging = argument;
    const struct connect_fields *place = bridging->place;
    bridging->link->channel = bridging->connect(bridging->link->path, place->server_key.data,
                                                place->public_key.data, place->secret_key.data);
    return 0;
}

static bool open_route(struct link *link, const struct connect_fields *place,
                       struct buffer *problem)
{
    if (link->direct)
        return open_direct(link, place, problem);
    if (place->route == ROUTE_SHM) {
        link->channel = local_channel_connect(link->path);
    } else if (place->server_key.size == KEY_SIZE && place->public_key.size == KEY_SIZE &&
               place->secret_key.size == KEY_SIZE) {
        /* This thread may be running a library's constructor, and so hold the loader's lock. */
        struct bridging bridging = {load(BRIDGE_LIBRARY, "bridge_connect", problem), link, place};
        if (bridging.connect)
            private_call(connect_bridge, &bridging);
    }
    if (!link->channel)
        return false;
    session_close_on_fork(link->channel->socket);
    link->channel->stalled = await_room;
    link->channel->stalled_context = link;
    return true;
}

static void free_link(struct link *link)
{
    if (link->channel) {
        session_forget_socket(link->channel->socket);
        channel_close(link->channel);
    }
    if (link->client.executor) {
        link->api->destroy(link->client.executor);
        unlink(link->path);
    }
    buffer_free(&link->device_name);
    free(link->path);
    free(link);
}

static bool greet(struct link *link, const struct connect_fields *place, int64_t deadline,
                  struct buffer *problem)
{
    struct request hello = {.deadline = deadline};
    if (!link_call(link, &(struct message){OP_HELLO, .hello = {WIRE_VERSION, place->worker}},
                   &hello))
        return true;
    if (hello.value && hello.value != WIRE_VERSION)
        buffer_printf(problem,
                      "the worker speaks version %zu of Crane's protocol, and this app version %d. "
                      "Install the same Crane on both hosts",
                      (size_t)hello.value, WIRE_VERSION);
    else
        buffer_printf(problem, "the worker at %s does not answer the app", link->path);
    return false;
}

struct link *link_open(const struct connect_fields *place, int64_t deadline, struct buffer *problem)
{
    struct link *link = malloc(sizeof(*link));
    if (!link)
        return NULL;
    *link = (struct link){
        .direct = place->route == ROUTE_DIRECT,
        .streaming = shortcut_disabled("batch") ? SEND_NOW : SEND_BATCHED,
        .path = bytes_dup(place->address),
    };
    /* Loading a driver or libzmq takes long, and an app that is running should not stand still. */
    bool running = app.device_count;
    if (running)
        pthread_mutex_unlock(&app.lock);
    bool opened = link->path && open_route(link, place, problem) &&
                  thread_start(&link->receiver, "crane-receive",
                               link->direct ? receive_from_executor : receive_from_channel, link);
    if (!opened) {
        if (!problem->size)
            buffer_printf(problem, "the app cannot connect to its worker at %.*s: %s",
                          (int)place->address.size, (const char *)place->address.data,
                          explain_error(errno));
        free_link(link);
    }
    if (running)
        pthread_mutex_lock(&app.lock);
    if (opened && !greet(link, place, deadline, problem)) {
        link_close(link);
        return NULL;
    }
    return opened ? link : NULL;
}

bool link_adopt(struct link *link, int64_t deadline)
{
    struct request request = {.deadline = deadline, .text = &link->device_name};
    cl_int status = link_call(link, &(struct message){.op = OP_ADOPT}, &request);
    link->memory_limit = request.value;
    if (link->channel)
        link->channel->precious = !status;
    return !status && !link->lost;
}

void link_close(struct link *link)
{
    link->retired = true;
    while (link->jobs_aside)
        await_change(NEVER);
    pthread_mutex_unlock(&app.lock);
    if (link->direct)
        nudge_directly(&link->client);
    else
        ring_nudge(&link->channel->in);
    pthread_join(link->receiver, NULL);
    free_link(link);
    pthread_mutex_lock(&app.lock);
}

/* A send that wakes its reader, or copies much, takes longer than deferring signals does. */
static bool is_quick(const struct link *link, const struct message *message, enum urgency urgency)
{
    return urgency == SEND_BATCHED && !ring_reader_sleeps(&link->channel->out) &&
           (message->op != OP_WRITE || message->write.bytes.size <= MAX_QUICK_WRITE);
}

/* Drops the lock. */
static void finish_job(struct link *link, struct job *job)
{
    pthread_mutex_unlock(&app.lock);
    link->api->wait_job(job);
    pthread_mutex_lock(&app.lock);
    link->api->end_job(job);
}

struct aside {
    struct link *link;
    struct job *job;
};

static void *finish_job_aside(void *argument)
{
    AUTO_FREE struct aside *aside = argument;
    struct link *link = aside->link;
    pthread_mutex_lock(&app.lock);
    finish_job(link, aside->job);
    link->jobs_aside--;
    nudge_directly(&link->client);
    announce_change();
    pthread_mutex_unlock(&app.lock);
    return NULL;
}

/* No driver's wait has a time limit, so a request with a deadline leaves it to another thread. */
static void run_directly(struct link *link, const struct message *message, bool has_deadline)
{
    struct job *job = link->api->run(&link->client, message);
    if (!job)
        return;
    struct aside *aside = has_deadline ? malloc(sizeof(*aside)) : NULL;
    if (aside) {
        *aside = (struct aside){link, job};
        if (thread_start(NULL, "crane-wait", finish_job_aside, aside)) {
            link->jobs_aside++;
            return;
        }
        free(aside);
    }
    finish_job(link, job);
}

cl_int link_send(struct link *link, const struct message *message, enum urgency urgency)
{
    if (link->direct) {
        run_directly(link, message, false);
        return CL_SUCCESS;
    }
    if (!is_quick(link, message, urgency))
        call_defer_signals();
    if (!link->lost && channel_send(link->channel, message, urgency))
        return CL_SUCCESS;
    return link->lost || link->channel->broken ? CL_OUT_OF_RESOURCES : CL_OUT_OF_HOST_MEMORY;
}

void link_post(struct link *link, struct message *message, struct request *request)
{
    request->tag = message->tag = ++link->last_tag;
    list_append(&link->requests, &request->node);
    cl_int status = CL_SUCCESS;
    if (link->direct)
        run_directly(link, message, request->deadline && request->deadline != NEVER);
    else
        status = link_send(link, message, SEND_HELD);
    if (status) {
        request->status = status;
        request->done = true;
    }
    message->tag = 0;
}

static void listen_once(struct link *link, struct request *request, int64_t deadline)
{
    struct ring *in = &link->channel->in;
    uint32_t bell = ring_bell(in);
    link->listener = request;
    ring_attend(in, READER_WAITING);
    if (!channel_has_news(link->channel)) {
        bool deferred = call_unlock();
        ring_wait_for_data(in, bell, READER_WAITING, deadline);
        call_relock(deferred);
    }
    if (link->listener != request)
        return;
    link->listener = NULL;
    ring_attend(in, READER_AWAKE);
    pump(link);
}

/* One waiting thread reads the channel itself, for all of them. That saves each a wake-up. */
cl_int link_await(struct link *link, struct request *request)
{
    int64_t deadline = request->deadline ? request->deadline : NEVER;
    if (link->direct) {
        while (!request->done && link->jobs_aside && await_change(deadline))
            continue;
    } else {
        int64_t began = tracing() ? now() : 0;
        if (!link->listener)
            ring_attend(&link->channel->in, READER_AWAKE);
        channel_flush(link->channel, SEND_NOW);
        while (!request->done && !link->lost && (deadline == NEVER || now() < deadline)) {
            if (link->listener)
                await_change(deadline);
            else
                listen_once(link, request, deadline);
            if (link->owes_pong)
                send_deferred();
        }
        if (!link->listener)
            stop_listening(link);
        if (began)
            trace_round_trip(began);
    }
    list_remove(&link->requests, &request->node);
    return request->done ? request->status : CL_OUT_OF_RESOURCES;
}

cl_int link_call(struct link *link, struct message *message, struct request *request)
{
    link_post(link, message, request);
    return link_await(link, request);
}

void send_deferred(void)
{
    if (app.link && app.link->owes_pong) {
        app.link->owes_pong = false;
        link_send(app.link, &(struct message){.op = OP_PONG}, SEND_NOW);
    }
    /* A move may yet make these objects at its destination, which must then hear of their end. */
    bool releases = app.link && !app.closed_until;
    /* Sending may free more. */
    while ((releases && app.released.size) || app.outlasting.first) {
        send_outlasting_markers();
        if (!releases || !app.released.size)
            continue;
        struct buffer ids = app.released;
        app.released = (struct buffer){0};
        stream(&(struct message){OP_RELEASE, .release = {buffer_bytes(&ids)}});
        buffer_free(&ids);
    }
}

void verdict_remember(uint64_t shape)
{
    if (app.verdicts.count >= MAX_VERDICTS)
        map_free(&app.verdicts);
    if (app.streams)
        map_put(&app.verdicts, shape, &app);
}

cl_int stream_or_ask(struct message *message, uint64_t shape)
{
    if (verdict_known(shape))
        return stream(message);
    cl_int status = ask(message);
    if (!status)
        verdict_remember(shape);
    return status;
}

cl_int take_late_error(void)
{
    cl_int status = app.lost ? CL_OUT_OF_RESOURCES : app.late_error;
    app.late_error = CL_SUCCESS;
    return status;
}
