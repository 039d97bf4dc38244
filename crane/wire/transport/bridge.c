/*
 * The thread that owns a ZeroMQ socket, and carries each channel's frames over it.
 *
 * A client's user may be in another descriptor table, where it cannot wake that thread from its
 * poll. So a client has a second thread, which sleeps on the ring, and the two take turns.
 */
#include "crane/wire/transport/bridge.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <zmq.h>

#include "crane/base/headroom.h"
#include "crane/base/list.h"
#include "crane/base/system.h"
#include "crane/wire/transport/curve.h"
#include "crane/wire/transport/mirror.h"

#define PROBE_INTERVAL (250 * MILLISECOND)
#define IDLE_PROBE_INTERVAL (2 * SECOND)
#define RETRY_INTERVAL (20 * MILLISECOND)
/* How long a channel that holds no app's state waits for a closed port to open again. */
#define REFUSAL_GRACE (10 * SECOND)
/* Clients probe even when idle, so one that is silent for this long is dead or stopped. */
#define VISITOR_SILENCE (15 * SECOND)
#define REDIAL_INTERVAL (5 * SECOND)
/* A cut link's connection takes 5 s of probes to time out. One that is gone sooner was closed. */
#define HANG_UP_WINDOW (2 * SECOND)
#define MAX_PEERS 64

static const struct headroom client_needs = {
    /* Four mailboxes, two pollers and the connection, and two for a resolver or a newcomer. */
    .descriptors = 9,
    /* Two of libzmq's, and two of the bridge's. */
    .threads = 4,
    /* A ring's worth of frames each way, both plain and encrypted, and half as much again. */
    .bytes = 6 * RING_SIZE,
};

struct bridge {
    pthread_mutex_t turn;
    void *context, *socket;
    int wake_fd;
    struct list peers;
    size_t peer_count;

    /* A client has one peer, and ends with it. */
    char *endpoint;
    pthread_t thread, sender;
    _Atomic bool closing;
    int64_t refused_since, checked_at, redialled_at;

    /* A server. */
    void *authenticator;
    uint8_t client_key[KEY_SIZE];
    void (*accepted)(void *context, struct channel *channel);
    void *accepted_context;
};

struct peer {
    struct mirror mirror;
    struct node node;
    struct bridge *bridge;
    uint8_t id[ROUTING_ID_SIZE];
    _Atomic bool abandoned; /* by its user, so the bridge frees it */
};

static void free_bridge(struct bridge *bridge)
{
    if (bridge->socket)
        zmq_close(bridge->socket);
    if (bridge->authenticator)
        zmq_close(bridge->authenticator);
    while (bridge->context && zmq_ctx_term(bridge->context) && errno == EINTR)
        continue;
    if (bridge->wake_fd >= 0)
        close(bridge->wake_fd);
    free(bridge->endpoint);
    free(bridge);
}

static void close_peer(struct channel *channel)
{
    struct peer *peer = container_of(channel, struct peer, mirror.channel);
    int wake_fd = peer->bridge->wake_fd;
    peer->abandoned = true;
    eventfd_write(wake_fd, 1);
}

static struct peer *add_peer(struct bridge *bridge)
{
    struct ring_files files;
    if (bridge->peer_count >= MAX_PEERS || !ring_files_create(&files))
        return NULL;
    struct peer *peer = aligned_alloc(_Alignof(struct peer), sizeof(*peer));
    if (peer)
        *peer = (struct peer){.bridge = bridge, .mirror.heard_at = now()};
    bool mapped = peer && channel_init(&peer->mirror.channel, &files, false);
    ring_files_close(&files);
    if (!mapped) {
        free(peer);
        return NULL;
    }
    list_append(&bridge->peers, &peer->node);
    bridge->peer_count++;
    return peer;
}

static void remove_peer(struct bridge *bridge, struct peer *peer)
{
    list_remove(&bridge->peers, &peer->node);
    bridge->peer_count--;
    channel_destroy(&peer->mirror.channel);
    free(peer);
}

static bool send_frame(struct bridge *bridge, const uint8_t *id, const struct frame_header *header,
                       struct bytes data)
{
    zmq_msg_t frame;
    if (zmq_msg_init_size(&frame, sizeof(*header) + data.size))
        return false;
    memcpy(zmq_msg_data(&frame), header, sizeof(*header));
    if (data.size)
        memcpy((char *)zmq_msg_data(&frame) + sizeof(*header), data.data, data.size);
    bool sent = (bridge->endpoint ||
                 zmq_send(bridge->socket, id, ROUTING_ID_SIZE, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0) &&
                zmq_msg_send(&frame, bridge->socket, ZMQ_DONTWAIT) >= 0;
    zmq_msg_close(&frame);
    return sent;
}

static void send_closed(struct bridge *bridge, const uint8_t *id)
{
    send_frame(bridge, id, &(struct frame_header){.flags = FRAME_CLOSED}, (struct bytes){0});
}

static struct peer *find_or_admit(struct bridge *bridge, const uint8_t *id, struct bytes frame)
{
    list_for_each (struct peer, peer, &bridge->peers) {
        if (!memcmp(peer->id, id, ROUTING_ID_SIZE))
            return peer;
    }
    uint64_t flags = frame.size >= sizeof(struct frame_header) ? word_at(frame, 0) : FRAME_CLOSED;
    if (flags & FRAME_CLOSED)
        return NULL;
    struct peer *peer = flags & FRAME_FIRST ? add_peer(bridge) : NULL;
    if (!peer) {
        send_closed(bridge, id);
        return NULL;
    }
    memcpy(peer->id, id, ROUTING_ID_SIZE);
    struct channel *channel = &peer->mirror.channel;
    channel->out.data_fd = channel->in.space_fd = bridge->wake_fd;
    channel->close = close_peer;
    bridge->accepted(bridge->accepted_context, channel);
    return peer;
}

static void receive_frames(struct bridge *bridge)
{
    uint8_t id[ROUTING_ID_SIZE];
    bool addressed = false;
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, bridge->socket, ZMQ_DONTWAIT) >= 0) {
        struct bytes bytes = {zmq_msg_data(&part), zmq_msg_size(&part)};
        if (zmq_msg_more(&part)) {
            addressed = bytes.size == sizeof(id);
            if (addressed)
                memcpy(id, bytes.data, sizeof(id));
            continue;
        }
        struct peer *peer = bridge->endpoint ? list_first(&bridge->peers, struct peer)
                            : addressed      ? find_or_admit(bridge, id, bytes)
                                             : NULL;
        if (peer)
            mirror_receive(&peer->mirror, bytes);
    }
    zmq_msg_close(&part);
}

/*
 * On this machine, only a worker that has ended refuses a connection. Across a network, so does a
 * tunnel or a firewall that is restarting, and that is no reason to give up a precious channel.
 */
static void check_worker_lives(struct bridge *bridge, struct mirror *mirror, int64_t time)
{
    bool local = endpoint_is_local(bridge->endpoint);
    if (mirror->channel.precious && !local)
        return;
    if (time - mirror->heard_at < IDLE_PROBE_INTERVAL + SECOND) {
        bridge->refused_since = 0;
        return;
    }
    if (time - bridge->checked_at < SECOND)
        return;
    bridge->checked_at = time;
    if (!endpoint_refuses(bridge->endpoint))
        bridge->refused_since = 0;
    else if (!bridge->refused_since)
        bridge->refused_since = time;
    else if (local || time - bridge->refused_since > REFUSAL_GRACE)
        channel_break(&mirror->channel);
}

/* Probes are counted instead of time, since a process that was stopped has heard nothing either. */
static void publish_silence(struct mirror *mirror)
{
    unsigned overdue = mirror->unanswered_probes ? mirror->unanswered_probes - 1 : 0;
    if (mirror->channel.silence == overdue * PROBE_INTERVAL)
        return;
    mirror->channel.silence = overdue * PROBE_INTERVAL;
    ring_wake_all(&mirror->channel.in);
}

/*
 * A probe uncovers a lost last frame. Clients probe even when idle: after a reconnect from a new
 * address, that is how the server finds them. The server probes one whose probe is overdue, to
 * learn whether it is still connected. Returns when this peer next needs reader_state.
 */
static int64_t tend_probes(struct bridge *bridge, struct mirror *mirror, int64_t time)
{
    int64_t overdue_at = mirror->heard_at + IDLE_PROBE_INTERVAL + SECOND;
    if (!bridge->endpoint && !mirror_unconfirmed(mirror) && time < overdue_at) {
        mirror->probe_at = 0;
        publish_silence(mirror);
        return overdue_at;
    }
    if (mirror->probe_at && time >= mirror->probe_at) {
        mirror->owed_flags |= FRAME_PROBE;
        mirror->probe_at = 0;
        mirror->unanswered_probes++;
        if (bridge->endpoint)
            check_worker_lives(bridge, mirror, time);
    }
    publish_silence(mirror);
    bool idle = bridge->endpoint && !mirror_unconfirmed(mirror) && !mirror->unanswered_probes;
    int64_t next = time + (idle ? IDLE_PROBE_INTERVAL : PROBE_INTERVAL);
    if (!mirror->probe_at || next < mirror->probe_at)
        mirror->probe_at = next;
    return mirror->probe_at;
}

/*
 * libzmq never connects again once another protocol has answered, such as a proxy's error page.
 * That shows only as a socket that takes no more frames.
 */
static void redial_if_stuck(struct bridge *bridge, const struct channel *channel, int64_t time)
{
    if (channel->silence < REDIAL_INTERVAL || time - bridge->redialled_at < REDIAL_INTERVAL)
        return;
    bridge->redialled_at = time;
    zmq_disconnect(bridge->socket, bridge->endpoint);
    zmq_connect(bridge->socket, bridge->endpoint);
}

/* Sends what there is to send, and returns when to look again. */
static int64_t tend_peer(struct bridge *bridge, struct peer *peer)
{
    struct mirror *mirror = &peer->mirror;
    struct frame_header header;
    struct bytes data;
    int64_t time = now(), deadline = NEVER;

    if (!bridge->endpoint && !mirror->channel.precious) {
        deadline = mirror->heard_at + VISITOR_SILENCE;
        if (time >= deadline)
            channel_break(&mirror->channel);
    }
    if (mirror->channel.broken)
        return NEVER;
    tend_probes(bridge, mirror, time);
    ring_set_reader_state(&mirror->channel.out, READER_ASLEEP);
    while (mirror_next(mirror, &header, &data)) {
        if (!send_frame(bridge, peer->id, &header, data)) {
            bool unconnected = errno == EHOSTUNREACH;
            if (bridge->endpoint)
                redial_if_stuck(bridge, &mirror->channel, time);
            else if (unconnected && mirror->channel.silence < HANG_UP_WINDOW)
                mirror->channel.hung_up = true;
            return time + (unconnected ? PROBE_INTERVAL : RETRY_INTERVAL);
        }
        mirror_sent(mirror, &header, data.size);
        if (data.size && bridge->endpoint) {
            ring_set_reader_state(&mirror->channel.out, READER_DOZING);
            deadline = time + DOZE_TIME;
        }
    }
    int64_t probe_at = tend_probes(bridge, mirror, time);
    return MIN(deadline, probe_at);
}

static bool has_input(void *socket)
{
    int events = 0;
    zmq_getsockopt(socket, ZMQ_EVENTS, &events, &(size_t){sizeof(events)});
    return events & ZMQ_POLLIN;
}

static int socket_fd(void *socket)
{
    int fd = -1;
    if (socket)
        zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof(fd)});
    return fd;
}

/* Sends and receives until there is nothing to do, and returns when to look again. */
static int64_t take_turn(struct bridge *bridge)
{
    for (;;) {
        int64_t deadline = NEVER;
        list_for_each_safe (struct peer, peer, &bridge->peers) {
            bool abandoned = peer->abandoned;
            int64_t next = tend_peer(bridge, peer);
            deadline = MIN(deadline, next);
            if (abandoned) {
                if (!peer->mirror.channel.broken)
                    send_closed(bridge, peer->id);
                remove_peer(bridge, peer);
            }
        }
        /* ZMQ_FD is edge-triggered, and a send may have swallowed the edge. */
        if (!has_input(bridge->socket))
            return deadline;
        receive_frames(bridge);
    }
}

/* zmq_poll counts in milliseconds, which is too coarse for a batch. */
static void *run_bridge(void *argument)
{
    struct bridge *bridge = argument;
    pthread_mutex_lock(&bridge->turn);
    struct pollfd fds[] = {
        {.fd = bridge->wake_fd, .events = POLLIN},
        {.fd = socket_fd(bridge->socket), .events = POLLIN},
        {.fd = socket_fd(bridge->authenticator), .events = POLLIN, .revents = POLLIN},
    };
    for (;;) {
        eventfd_t count;
        if (fds[0].revents)
            eventfd_read(bridge->wake_fd, &count);
        while (fds[2].revents && bridge->authenticator && has_input(bridge->authenticator))
            curve_answer_authenticator(bridge->authenticator, bridge->client_key);
        int64_t deadline = take_turn(bridge);
        bool ended = bridge->endpoint && !bridge->peer_count;
        pthread_mutex_unlock(&bridge->turn);
        if (ended)
            return NULL;
        int64_t left = deadline - now();
        struct timespec timeout = to_timespec(MAX(left, 0));
        ppoll(fds, ARRAY_SIZE(fds), deadline == NEVER ? NULL : &timeout, NULL);
        pthread_mutex_lock(&bridge->turn);
    }
}

static void *run_sender(void *argument)
{
    struct peer *peer = argument;
    struct bridge *bridge = peer->bridge;
    struct ring *out = &peer->mirror.channel.out;
    for (;;) {
        uint32_t doorbell = ring_doorbell(out);
        if (bridge->closing)
            return NULL;
        pthread_mutex_lock(&bridge->turn);
        int64_t deadline = take_turn(bridge);
        pthread_mutex_unlock(&bridge->turn);
        ring_wait_for_data(out, doorbell, READER_ASLEEP, deadline);
    }
}

static void stop_sender(struct peer *peer)
{
    peer->bridge->closing = true;
    ring_nudge(&peer->mirror.channel.out);
    pthread_join(peer->bridge->sender, NULL);
}

static void close_client(struct channel *channel)
{
    struct peer *peer = container_of(channel, struct peer, mirror.channel);
    struct bridge *bridge = peer->bridge;
    stop_sender(peer);
    close_peer(channel);
    pthread_join(bridge->thread, NULL);
    free_bridge(bridge);
}

static bool start_client(struct bridge *bridge, struct peer *peer)
{
    struct channel *channel = &peer->mirror.channel;
    channel->in.space_doorbell = &channel->out.header->data_doorbell;
    channel->close = close_client;
    if (!thread_start(&bridge->sender, "crane-send", run_sender, peer))
        return false;
    if (thread_start(&bridge->thread, "crane-bridge", run_bridge, bridge))
        return true;
    stop_sender(peer);
    return false;
}

static struct bridge *new_bridge(void)
{
    struct bridge *bridge = calloc(1, sizeof(*bridge));
    if (!bridge)
        return NULL;
    bridge->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pthread_mutex_init(&bridge->turn, NULL);
    if (bridge->wake_fd >= 0)
        return bridge;
    free_bridge(bridge);
    return NULL;
}

EXPORTED bridge_connect_fn bridge_connect;
EXPORTED bridge_listen_fn bridge_listen;

struct channel *bridge_connect(const char *endpoint, const uint8_t *server_key,
                               const uint8_t *public_key, const uint8_t *secret_key)
{
    struct bridge *bridge = new_bridge();
    if (!bridge)
        return NULL;
    bridge->endpoint = strdup(endpoint);
    struct peer *peer = bridge->endpoint ? add_peer(bridge) : NULL;
    if (peer && has_headroom(client_needs))
        bridge->context = zmq_ctx_new();
    if (bridge->context)
        bridge->socket =
            curve_connect(bridge->context, endpoint, server_key, public_key, secret_key);
    if (bridge->socket && start_client(bridge, peer))
        return &peer->mirror.channel;
    int error = errno;
    if (peer)
        remove_peer(bridge, peer);
    free_bridge(bridge);
    errno = error;
    return NULL;
}

bool bridge_listen(const char *endpoint, int listener, const uint8_t *secret_key,
                   const uint8_t *client_key, void (*accepted)(void *, struct channel *),
                   void *context)
{
    struct bridge *bridge = new_bridge();
    if (!bridge)
        return false;
    memcpy(bridge->client_key, client_key, KEY_SIZE);
    bridge->accepted = accepted;
    bridge->accepted_context = context;
    bridge->context = zmq_ctx_new();
    bridge->authenticator = bridge->context ? curve_authenticator(bridge->context) : NULL;
    if (bridge->authenticator)
        bridge->socket = curve_listen(bridge->context, endpoint, listener, secret_key);
    if (bridge->socket && thread_start(NULL, "crane-bridge", run_bridge, bridge))
        return true;
    free_bridge(bridge);
    return false;
}
