/*
 * The end of a bridge that listens.
 *
 * The threads that wait for a channel's packets wait on its sockets, and a writer sends for itself.
 * Of the exclusive epolls on a descriptor, the kernel wakes the first that has a waiter. Theirs
 * comes first, so the bridge's own threads are woken only when they are all busy.
 */
#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <zmq.h>

#include "crane/base/headroom.h"
#include "crane/wire/bindings.h"
#include "crane/wire/bridge/curve.h"
#include "crane/wire/bridge/peers.h"

/* A cut link's connection takes 5 s of probes to time out. One that is gone sooner was closed. */
#define HANG_UP_WINDOW (2 * SECOND)
#define OFFER_TIME (3 * SECOND)
#define MAX_HANDSHAKES 32
/* A thread's stack, and the arena that malloc would give it. */
#define LANE_ADDRESS_SPACE ((size_t)96 << 20)

enum {
    WATCH_ZEROMQ,
    WATCH_AUTHENTICATOR,
    WATCH_LISTENER
};

struct server {
    struct bridge bridge;
    struct service service;
    struct endpoint endpoint;
    struct buffer client_keys;
    void *authenticator;
    struct peer *reads_zeromq; /* the one whose waiters do */
    struct peer *expected;     /* made for a client that has yet to come */

    /* Beside ZeroMQ, the listener for lanes takes one of the host's ports only for a moment. */
    struct offer offer;
    int64_t listens_until;
    _Atomic unsigned handshakes;
};

static struct server *server_of(struct bridge *bridge)
{
    return container_of(bridge, struct server, bridge);
}

static bool watch(int epoll, int fd, uint32_t more)
{
    return !epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | more, {.fd = fd}});
}

/* ZeroMQ's one socket serves every peer, so only the app's waiters take it over. */
static void hand_zeromq_over(struct server *server, struct peer *peer)
{
    int fd = zeromq_fd(server->bridge.socket), own = server->bridge.others[WATCH_ZEROMQ].fd;
    server->reads_zeromq = peer;
    epoll_ctl(own, EPOLL_CTL_DEL, fd, NULL);
    watch(peer->lanes.readers_fd, fd, EPOLLEXCLUSIVE | EPOLLET);
    if (!watch(own, fd, EPOLLEXCLUSIVE))
        channel_break(&peer->mirror.channel);
}

static void wait_on_sockets(struct channel *channel, int64_t deadline)
{
    struct peer *peer = peer_of(channel);
    struct epoll_event events[3];
    int64_t left = deadline - now();
    int timeout = deadline == NEVER ? -1 : (int)MIN(MAX(left, 0) / MILLISECOND + 1, INT_MAX);
    int count = epoll_wait(peer->lanes.readers_fd, events, ARRAY_SIZE(events), timeout);
    /* Or what this thread receives would wake another. */
    if (count > 0)
        ring_set_reader_state(&channel->in, READER_AWAKE);
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd == channel->in.data_fd)
            continue;
        if (events[i].data.fd == peer->bridge->zeromq_fd)
            bridge_take_turn(peer->bridge);
        else
            lanes_receive(&peer->lanes);
    }
    /* An event wakes one waiter, and a break is for them all. */
    if (channel->broken)
        eventfd_write(channel->in.data_fd, 1);
}

static struct peer *add_peer(struct server *server)
{
    int readers = epoll_create1(EPOLL_CLOEXEC), doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct peer *peer =
        watch(readers, doorbell, EPOLLET) ? peer_add(&server->bridge, readers) : NULL;
    if (!peer) {
        close(readers);
        close(doorbell);
        return NULL;
    }
    struct channel *channel = &peer->mirror.channel;
    ring_set_reader_state(&channel->out, READER_AWAKE);
    channel->in.data_fd = doorbell;
    channel->in.space_fd = server->bridge.wake_fd;
    channel->push = peer_push;
    channel->wait = wait_on_sockets;
    channel->close = peer_abandon;
    return peer;
}

static void forget(struct peer *peer)
{
    struct server *server = server_of(peer->bridge);
    if (server->reads_zeromq == peer)
        server->reads_zeromq = NULL;
    if (server->expected == peer)
        server->expected = NULL;
    close(peer->lanes.readers_fd);
    close(peer->mirror.channel.in.data_fd);
}

static struct peer *find_or_admit(struct server *server, const uint8_t *id, bool may_be_new)
{
    list_for_each (struct peer, peer, &server->bridge.peers) {
        if (peer != server->expected && !memcmp(peer->id, id, PEER_ID_SIZE))
            return peer;
    }
    bool admits = server->service.accepted;
    struct peer *peer = !may_be_new ? NULL : admits ? add_peer(server) : server->expected;
    if (!peer)
        return NULL;
    server->expected = NULL;
    memcpy(peer->id, id, PEER_ID_SIZE);
    if (admits)
        server->service.accepted(server->service.context, &peer->mirror.channel);
    return peer;
}

static void offer_lanes(struct server *server, const uint8_t *id)
{
    int *listener = &server->bridge.others[WATCH_LISTENER].fd;
    uint16_t port;
    if (*listener < 0) {
        *listener = endpoint_listen(server->endpoint, server->service.lane_ports, &port);
        if (*listener < 0)
            return;
        server->offer.port = port;
    }
    server->listens_until = now() + OFFER_TIME;
    bridge_wake(&server->bridge);
    bridge_send(&server->bridge, id, (struct frame_header){FRAME_OFFER}, BYTES_OF(server->offer));
}

static struct peer *route(struct bridge *bridge, const uint8_t *id, struct bytes frame)
{
    uint64_t flags = frame.size >= sizeof(struct frame_header) ? word_at(frame, 0) : FRAME_CLOSED;
    struct peer *peer =
        find_or_admit(server_of(bridge), id, flags & FRAME_FIRST && !(flags & FRAME_CLOSED));
    if (!peer && !(flags & FRAME_CLOSED))
        bridge_send(bridge, id, (struct frame_header){FRAME_CLOSED}, (struct bytes){0});
    if (peer && flags & FRAME_WANTS_LANES)
        offer_lanes(server_of(bridge), id);
    return peer;
}

static int64_t tend(struct peer *peer, int error, int64_t time)
{
    struct server *server = server_of(peer->bridge);
    struct channel *channel = &peer->mirror.channel;
    if (channel->precious && server->bridge.socket && !server->reads_zeromq)
        hand_zeromq_over(server, peer);
    pthread_mutex_lock(&peer->mirror.lock);
    int64_t deadline = channel->precious ? NEVER : peer->mirror.heard_at + VISITOR_SILENCE;
    /* A lane may have come back since the send failed. */
    if (error == EHOSTUNREACH && channel->silence < HANG_UP_WINDOW &&
        (peer->mirror.has_zeromq || !peer->mirror.has_lane))
        channel->hung_up = true;
    pthread_mutex_unlock(&peer->mirror.lock);
    if (time >= deadline)
        channel_break(channel);
    return deadline;
}

struct arrival {
    struct server *server;
    int socket;
};

static struct lane *admit_lane(struct server *server, const struct lane_hello *hello, int socket,
                               bool *is_known)
{
    pthread_mutex_lock(&server->bridge.turn);
    bool may_be_new = !server->bridge.socket && !hello->index && hello->flags & FRAME_FIRST;
    struct peer *peer = find_or_admit(server, hello->id, may_be_new);
    struct lane *lane = peer ? lane_claim(&peer->lanes, hello->index, socket) : NULL;
    pthread_mutex_unlock(&server->bridge.turn);
    bridge_wake(&server->bridge);
    *is_known = peer;
    return lane;
}

static void *run_lane(void *argument)
{
    struct arrival arrival = *(struct arrival *)argument;
    free(argument);
    int64_t deadline = now() + HANDSHAKE_TIME;
    struct tls *tls = tls_open(arrival.socket, arrival.server->offer.key, true, deadline);
    struct lane_hello hello;
    struct lane *lane = NULL;
    bool is_known = true;
    if (tls && tls_read_all(tls, &hello, sizeof(hello), deadline))
        lane = admit_lane(arrival.server, &hello, arrival.socket, &is_known);
    arrival.server->handshakes--;
    if (lane) {
        lane_run(lane, tls);
        return NULL;
    }
    if (!is_known)
        tls_write_all(tls, BYTES_OF((struct lane_header){{FRAME_CLOSED}}), deadline);
    tls_close(tls);
    close(arrival.socket);
    return NULL;
}

/* False if the listener is ready, and there is no room for what it has. */
static bool accept_lane(struct server *server, int listener)
{
    int socket = server->handshakes < MAX_HANDSHAKES ? endpoint_accept(listener) : -1;
    if (socket < 0)
        return false;
    bool has_room = !server->bridge.socket || can_spare(LANE_ADDRESS_SPACE);
    struct arrival *arrival = has_room ? malloc(sizeof(*arrival)) : NULL;
    if (arrival)
        *arrival = (struct arrival){server, socket};
    server->handshakes++;
    if (!arrival || !thread_start(NULL, "crane-lane", run_lane, arrival)) {
        server->handshakes--;
        free(arrival);
        close(socket);
    }
    return true;
}

static int64_t serve(struct bridge *bridge)
{
    struct server *server = server_of(bridge);
    struct pollfd *listener = &bridge->others[WATCH_LISTENER];
    while (bridge->others[WATCH_AUTHENTICATOR].revents && zeromq_has_input(server->authenticator))
        curve_answer_authenticator(server->authenticator, buffer_bytes(&server->client_keys));
    bool rests = listener->revents && !accept_lane(server, listener->fd);
    listener->events = rests ? 0 : POLLIN;
    if (listener->fd >= 0 && now() >= server->listens_until) {
        close(listener->fd);
        listener->fd = -1;
    }
    return rests ? now() + PROBE_INTERVAL / 8 : listener->fd >= 0 ? server->listens_until : NEVER;
}

static void free_server(struct server *server)
{
    while (server->handshakes)
        usleep(1000);
    if (server->expected)
        peer_remove(server->expected);
    if (server->authenticator)
        zmq_close(server->authenticator);
    if (server->bridge.others[WATCH_ZEROMQ].fd >= 0)
        close(server->bridge.others[WATCH_ZEROMQ].fd);
    bridge_destroy(&server->bridge);
    buffer_free(&server->client_keys);
    free(server);
}

static bool open_zeromq(struct server *server, const struct service *service)
{
    struct bridge *bridge = &server->bridge;
    buffer_add(&server->client_keys, service->client_keys);
    bridge->context = zmq_ctx_new();
    server->authenticator = bridge->context ? curve_authenticator(bridge->context) : NULL;
    /* This also arms its descriptor, which is edge-triggered. */
    if (!server->authenticator || zeromq_has_input(server->authenticator))
        return false;
    bridge->socket =
        curve_listen(bridge->context, service->endpoint, service->listener, service->secret_key);
    bridge->zeromq_fd = zeromq_fd(bridge->socket);
    bridge->others[WATCH_AUTHENTICATOR].fd = zeromq_fd(server->authenticator);
    bridge->others[WATCH_ZEROMQ].fd = epoll_create1(EPOLL_CLOEXEC);
    return endpoint_parse(service->endpoint, &server->endpoint) &&
           watch(bridge->others[WATCH_ZEROMQ].fd, bridge->zeromq_fd, EPOLLEXCLUSIVE) &&
           getrandom(server->offer.key, TLS_KEY_SIZE, 0) == TLS_KEY_SIZE;
}

static struct server *new_server(const struct service *service)
{
    static const struct role role = {false, route, tend, serve, forget};
    struct server *server = calloc(1, sizeof(*server));
    if (!server)
        return NULL;
    server->service = *service;
    if (!bridge_init(&server->bridge, &role) ||
        (service->client_keys.size && !open_zeromq(server, service))) {
        free_server(server);
        return NULL;
    }
    if (!service->client_keys.size) {
        memcpy(server->offer.key, service->secret_key, TLS_KEY_SIZE);
        server->bridge.others[WATCH_LISTENER].fd = service->listener;
        server->listens_until = NEVER;
    }
    return server;
}

EXPORTED bridge_listen_fn bridge_listen;

bool bridge_listen(const struct service *service)
{
    struct server *server = new_server(service);
    if (server && bridge_start(&server->bridge))
        return true;
    if (server)
        free_server(server);
    return false;
}

static void close_server(struct channel *channel)
{
    struct server *server = server_of(peer_of(channel)->bridge);
    peer_abandon(channel);
    pthread_join(server->bridge.thread, NULL);
    free_server(server);
}

EXPORTED struct channel *bridge_await_tls(int listener, const uint8_t *key)
{
    struct server *server = new_server(&(struct service){.listener = listener, .secret_key = key});
    if (!server)
        return NULL;
    struct peer *peer = server->expected = add_peer(server);
    server->bridge.ends_with_peer = true;
    if (peer)
        peer->mirror.channel.close = close_server;
    if (peer && bridge_start(&server->bridge))
        return &peer->mirror.channel;
    free_server(server);
    return NULL;
}
