#include "crane/wire/bridge/peers.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <zmq.h>

#define RETRY_INTERVAL (20 * MILLISECOND)
/* Lanes are closed if nothing on them is confirmed for this long, though the peer answers. */
#define STUCK_TIME (10 * SECOND)
#define MAX_PEERS 64

bool bridge_init(struct bridge *bridge, const struct role *role)
{
    *bridge = (struct bridge){
        .role = role,
        .turn = PTHREAD_MUTEX_INITIALIZER,
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .zeromq_fd = -1,
        .others = {{-1, POLLIN}, {-1, POLLIN}, {-1, POLLIN}},
    };
    return bridge->wake_fd >= 0;
}

void bridge_destroy(struct bridge *bridge)
{
    if (bridge->socket)
        zmq_close(bridge->socket);
    while (bridge->context && zmq_ctx_term(bridge->context) && errno == EINTR)
        continue;
    if (bridge->wake_fd >= 0)
        close(bridge->wake_fd);
}

void bridge_wake(struct bridge *bridge)
{
    eventfd_write(bridge->wake_fd, 1);
}

struct peer *peer_add(struct bridge *bridge, int readers_fd)
{
    struct ring_files files;
    if (bridge->peer_count >= MAX_PEERS || !ring_files_create(&files))
        return NULL;
    struct peer *peer = calloc(1, sizeof(*peer));
    bool mapped = peer && channel_init(&peer->mirror.channel, &files, false);
    ring_files_close(&files);
    if (!mapped) {
        free(peer);
        return NULL;
    }
    peer->bridge = bridge;
    peer->mirror.heard_at = now();
    peer->mirror.has_zeromq = bridge->context;
    pthread_mutex_init(&peer->mirror.lock, NULL);
    lanes_init(&peer->lanes, &peer->mirror, bridge->wake_fd, readers_fd);
    list_append(&bridge->peers, &peer->node);
    bridge->peer_count++;
    return peer;
}

void peer_remove(struct peer *peer)
{
    struct bridge *bridge = peer->bridge;
    lanes_close(&peer->lanes);
    if (bridge->role->forget)
        bridge->role->forget(peer);
    list_remove(&bridge->peers, &peer->node);
    bridge->peer_count--;
    channel_destroy(&peer->mirror.channel);
    free(peer);
}

void peer_abandon(struct channel *channel)
{
    struct bridge *bridge = peer_of(channel)->bridge;
    peer_of(channel)->abandoned = true;
    bridge_wake(bridge);
}

int zeromq_fd(void *socket)
{
    int fd = -1;
    if (socket)
        zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof(fd)});
    return fd;
}

bool zeromq_has_input(void *socket)
{
    int events = 0;
    if (socket)
        zmq_getsockopt(socket, ZMQ_EVENTS, &events, &(size_t){sizeof(events)});
    return events & ZMQ_POLLIN;
}

bool bridge_send(struct bridge *bridge, const uint8_t *id, struct frame_header header,
                 struct bytes data)
{
    zmq_msg_t frame;
    if (zmq_msg_init_size(&frame, sizeof(header) + data.size))
        return false;
    memcpy(zmq_msg_data(&frame), &header, sizeof(header));
    if (data.size)
        memcpy((char *)zmq_msg_data(&frame) + sizeof(header), data.data, data.size);
    bool sent = (bridge->role->is_client ||
                 zmq_send(bridge->socket, id, PEER_ID_SIZE, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0) &&
                zmq_msg_send(&frame, bridge->socket, ZMQ_DONTWAIT) >= 0;
    int error = errno;
    zmq_msg_close(&frame);
    errno = error;
    return sent;
}

/* Returns an errno. EHOSTUNREACH says that there is no connection. */
static int send_frames(struct peer *peer)
{
    struct mirror *mirror = &peer->mirror;
    struct frame_header header;
    struct bytes data;
    lanes_send(&peer->lanes);
    pthread_mutex_lock(&mirror->lock);
    int error = mirror->has_zeromq || mirror->has_lane || !mirror->heard ? 0 : EHOSTUNREACH;
    while (mirror->has_zeromq && !error && mirror_next(mirror, CARRIER_ZEROMQ, &header, &data)) {
        if (bridge_send(peer->bridge, peer->id, header, data))
            mirror_sent(mirror, CARRIER_ZEROMQ, &header, data.size);
        else
            error = errno;
    }
    pthread_mutex_unlock(&mirror->lock);
    return error;
}

static void receive_frames(struct bridge *bridge)
{
    uint8_t id[PEER_ID_SIZE];
    bool addressed = bridge->role->is_client;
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
        struct peer *peer = addressed ? bridge->role->route(bridge, id, bytes) : NULL;
        if (!peer)
            continue;
        pthread_mutex_lock(&peer->mirror.lock);
        uint64_t head = ring_head(&peer->mirror.channel.in);
        mirror_receive(&peer->mirror, bytes);
        pthread_mutex_unlock(&peer->mirror.lock);
        /* Even an empty frame may publish what a lane has delivered. */
        if (ring_head(&peer->mirror.channel.in) != head)
            ring_notify(&peer->mirror.channel.in, true);
    }
    zmq_msg_close(&part);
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
 * learn whether it is still connected. Returns when this peer next needs attention.
 */
static int64_t schedule_probe(struct mirror *mirror, bool is_client, int64_t time)
{
    int64_t overdue_at = mirror->heard_at + IDLE_PROBE_INTERVAL + SECOND;
    if (!is_client && !mirror_unconfirmed(mirror) && time < overdue_at) {
        mirror->probe_at = 0;
        return overdue_at;
    }
    if (mirror->probe_at && time >= mirror->probe_at) {
        mirror->owed_flags |= FRAME_PROBE;
        mirror->probe_at = 0;
        mirror->unanswered_probes++;
    }
    bool idle = is_client && !mirror_unconfirmed(mirror) && !mirror->unanswered_probes;
    int64_t next = time + (idle ? IDLE_PROBE_INTERVAL : PROBE_INTERVAL);
    if (!mirror->probe_at || next < mirror->probe_at)
        mirror->probe_at = next;
    return mirror->probe_at;
}

static int64_t tend_probes(struct peer *peer, int64_t time)
{
    struct mirror *mirror = &peer->mirror;
    pthread_mutex_lock(&mirror->lock);
    int64_t deadline = schedule_probe(mirror, peer->bridge->role->is_client, time);
    publish_silence(mirror);
    bool is_stuck =
        mirror_is_on_lanes(mirror) && mirror->heard_at - mirror->confirmed_at > STUCK_TIME;
    pthread_mutex_unlock(&mirror->lock);
    if (is_stuck)
        lanes_hang_up(&peer->lanes);
    /* While its user sends for itself, nobody says when there is something to confirm. */
    return time - peer->pushed_at < PROBE_INTERVAL ? MIN(deadline, time + PROBE_INTERVAL)
                                                   : deadline;
}

static int64_t tend_peer(struct peer *peer)
{
    if (peer->mirror.channel.broken)
        return NEVER;
    int64_t time = now();
    tend_probes(peer, time);
    int error = send_frames(peer);
    int64_t deadline = tend_probes(peer, time),
            wanted = peer->bridge->role->tend(peer, error, time);
    if (error && error != EHOSTUNREACH)
        deadline = time + RETRY_INTERVAL;
    return MIN(deadline, wanted);
}

static void say_closed(struct peer *peer)
{
    pthread_mutex_lock(&peer->mirror.lock);
    peer->mirror.owed_flags |= FRAME_CLOSED;
    pthread_mutex_unlock(&peer->mirror.lock);
    send_frames(peer);
}

/* Returns when to look again. Only the bridge's own thread removes peers, since that may wait. */
static int64_t exchange(struct bridge *bridge, bool removes)
{
    for (;;) {
        int64_t deadline = NEVER;
        list_for_each_safe (struct peer, peer, &bridge->peers) {
            bool abandoned = removes && peer->abandoned;
            int64_t next = tend_peer(peer);
            deadline = MIN(deadline, next);
            if (abandoned && !peer->mirror.channel.broken)
                say_closed(peer);
            if (abandoned)
                peer_remove(peer);
        }
        /* ZMQ_FD is edge-triggered, and a send may have swallowed the edge. */
        if (!zeromq_has_input(bridge->socket))
            return deadline;
        receive_frames(bridge);
    }
}

void bridge_take_turn(struct bridge *bridge)
{
    pthread_mutex_lock(&bridge->turn);
    int64_t deadline = exchange(bridge, false);
    if (deadline < bridge->sleeps_until) {
        bridge->sleeps_until = deadline;
        bridge_wake(bridge);
    }
    pthread_mutex_unlock(&bridge->turn);
}

void peer_push(struct channel *channel)
{
    struct peer *peer = peer_of(channel);
    struct bridge *bridge = peer->bridge;
    int64_t time = peer->pushed_at = now();
    bool needs_bridge = bridge->sleeps_until > time + 2 * PROBE_INTERVAL;
    if (!bridge->socket) {
        lanes_send(&peer->lanes);
    } else if (pthread_mutex_trylock(&bridge->turn)) {
        needs_bridge = true;
    } else {
        needs_bridge |= send_frames(peer) || zeromq_has_input(bridge->socket);
        pthread_mutex_unlock(&bridge->turn);
    }
    if (needs_bridge)
        bridge_wake(bridge);
}

static void *run_bridge(void *argument)
{
    struct bridge *bridge = argument;
    struct pollfd fds[1 + ARRAY_SIZE(bridge->others)] = {{bridge->wake_fd, POLLIN}};
    for (eventfd_t count;;) {
        if (fds[0].revents)
            eventfd_read(bridge->wake_fd, &count);
        pthread_mutex_lock(&bridge->turn);
        for (size_t i = 0; i < ARRAY_SIZE(bridge->others); i++)
            bridge->others[i].revents = fds[1 + i].revents;
        int64_t wanted = bridge->role->serve ? bridge->role->serve(bridge) : NEVER;
        int64_t deadline = exchange(bridge, true);
        bridge->sleeps_until = deadline = MIN(deadline, wanted);
        bool ended = bridge->ends_with_peer && !bridge->peer_count;
        memcpy(fds + 1, bridge->others, sizeof(bridge->others));
        pthread_mutex_unlock(&bridge->turn);
        if (ended)
            return NULL;
        int64_t left = deadline - now();
        struct timespec timeout = to_timespec(MAX(left, 0));
        ppoll(fds, ARRAY_SIZE(fds), deadline == NEVER ? NULL : &timeout, NULL);
    }
}

bool bridge_start(struct bridge *bridge)
{
    return thread_start(&bridge->thread, "crane-bridge", run_bridge, bridge);
}
