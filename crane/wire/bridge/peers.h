/*
 * What clients and servers share: a bridge, its thread, and a peer for each of its channels.
 *
 * That thread does what nobody else has come to do. Any thread may take the bridge's turn.
 * Lock order: the turn, then those of lane.h.
 */
#pragma once

#include <poll.h>

#include "crane/base/list.h"
#include "crane/base/system.h"
#include "crane/wire/bridge/bridge.h"
#include "crane/wire/bridge/lane.h"

#define PROBE_INTERVAL (250 * MILLISECOND)
#define IDLE_PROBE_INTERVAL (2 * SECOND)
/* Clients probe even when idle, so one that is silent for this long is dead or stopped. */
#define VISITOR_SILENCE (15 * SECOND)

/* Where a client may open lanes beside ZeroMQ, for the next few seconds. */
struct offer {
    uint64_t port;
    uint8_t key[TLS_KEY_SIZE];
};

struct peer {
    struct mirror mirror;
    struct lanes lanes;
    struct node node;
    struct bridge *bridge;
    uint8_t id[PEER_ID_SIZE];
    _Atomic bool abandoned; /* by its user, so the bridge frees it */
    _Atomic int64_t pushed_at;
};

/* These run with the turn. */
struct role {
    bool is_client;
    /* For a frame from ZeroMQ. Returns the peer whose mirror is to have it, if any. */
    struct peer *(*route)(struct bridge *bridge, const uint8_t *id, struct bytes frame);
    /* After a peer's frames have been sent, or have failed to be. Returns when to look again. */
    int64_t (*tend)(struct peer *peer, int error, int64_t time);
    /* For its own thread, before each turn. It may change `others`, and returns as `tend` does. */
    int64_t (*serve)(struct bridge *bridge);
    void (*forget)(struct peer *peer);
};

struct bridge {
    const struct role *role;
    pthread_mutex_t turn;
    void *context, *socket; /* ZeroMQ's, or NULL */
    int wake_fd, zeromq_fd;
    struct pollfd others[3]; /* what else its thread waits for */
    _Atomic int64_t sleeps_until;
    pthread_t thread;
    bool ends_with_peer;
    struct list peers;
    size_t peer_count;
};

bool bridge_init(struct bridge *bridge, const struct role *role);
void bridge_destroy(struct bridge *bridge);
bool bridge_start(struct bridge *bridge);
void bridge_wake(struct bridge *bridge);
/* For another thread than its own: sends and receives until there is nothing to do. */
void bridge_take_turn(struct bridge *bridge);

struct peer *peer_add(struct bridge *bridge, int readers_fd);
void peer_remove(struct peer *peer);
/* The bridge then sends what is left, says that the channel is closed, and removes the peer. */
void peer_abandon(struct channel *channel);
/* Sends at once what the carriers will take. The caller may hold any lock but the bridge's. */
void peer_push(struct channel *channel);

static inline struct peer *peer_of(struct channel *channel)
{
    return container_of(channel, struct peer, mirror.channel);
}

/* With the turn. `id` is for a server's socket. */
bool bridge_send(struct bridge *bridge, const uint8_t *id, struct frame_header header,
                 struct bytes data);
int zeromq_fd(void *socket);
bool zeromq_has_input(void *socket);
