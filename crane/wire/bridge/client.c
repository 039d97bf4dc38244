/*
 * The end of a bridge that connects.
 *
 * Its user may be in another descriptor table, where it can neither use a socket nor wake a thread
 * from its poll. So a client has a sender, a thread that sleeps on the ring.
 */
#include <errno.h>
#include <sched.h>
#include <sys/random.h>
#include <zmq.h>

#include "crane/base/headroom.h"
#include "crane/wire/bindings.h"
#include "crane/wire/bridge/curve.h"
#include "crane/wire/bridge/peers.h"

/* How long a channel that holds no app's state waits for a closed port to open again. */
#define REFUSAL_GRACE (10 * SECOND)
#define REDIAL_INTERVAL (5 * SECOND)
#define WORTH_LANES (1 << 20)
#define FIRST_LANE_RETRY (50 * MILLISECOND)
/* Beside ZeroMQ, a lane that a firewall blocks is only a shortcut that is not taken. */
#define FIRST_OFFER_RETRY SECOND
#define LAST_OFFER_RETRY (64 * SECOND)

static const struct headroom zeromq_needs = {
    /* Four mailboxes, two pollers and the connection, and two for a resolver or a newcomer. */
    .descriptors = 9,
    /* Two of libzmq's, and two of the bridge's. */
    .threads = 4,
    /* A ring's worth of frames each way, both plain and encrypted, and half as much again. */
    .bytes = 6 * RING_SIZE,
};

struct client {
    struct bridge bridge;
    struct peer *peer;
    char *text;
    struct endpoint endpoint;
    uint8_t key[TLS_KEY_SIZE];
    bool transient;
    size_t lane_count;
    pthread_t sender;
    _Atomic bool closing;
    int64_t refused_since, checked_at, redialled_at;
    int64_t dial_at, dial_interval;
};

static struct client *client_of(struct bridge *bridge)
{
    return container_of(bridge, struct client, bridge);
}

/* One core encrypts about 2 GB a second. Half of the cores are left to the app and the device. */
static size_t count_lanes(void)
{
    const char *wanted = getenv("CRANE_LANES");
    cpu_set_t cpus;
    size_t usual = sched_getaffinity(0, sizeof(cpus), &cpus) ? 4 : MIN(CPU_COUNT(&cpus) / 2, 4);
    size_t count = wanted && *wanted ? strtoul(wanted, NULL, 10) : usual;
    return MAX(MIN(count, MAX_LANES), 1);
}

struct dialling {
    struct lane *lane;
    struct lane_hello hello;
    uint8_t key[TLS_KEY_SIZE];
};

static void *run_lane(void *argument)
{
    struct dialling dialling = *(struct dialling *)argument;
    free(argument);
    int64_t deadline = now() + HANDSHAKE_TIME;
    struct tls *tls = tls_open(dialling.lane->socket, dialling.key, false, deadline);
    if (tls && !tls_write_all(tls, BYTES_OF(dialling.hello), deadline)) {
        tls_close(tls);
        tls = NULL;
    }
    lane_run(dialling.lane, tls);
    return NULL;
}

static void dial(struct client *client, const struct endpoint *endpoint, size_t index, bool heard)
{
    struct peer *peer = client->peer;
    struct dialling *dialling =
        lane_is_free(&peer->lanes, index) ? malloc(sizeof(*dialling)) : NULL;
    int socket = dialling ? endpoint_connect(endpoint) : -1;
    struct lane *lane = socket >= 0 ? lane_claim(&peer->lanes, index, socket) : NULL;
    if (lane) {
        *dialling = (struct dialling){lane, {.index = index, .flags = heard ? 0 : FRAME_FIRST}};
        memcpy(dialling->hello.id, peer->id, PEER_ID_SIZE);
        memcpy(dialling->key, client->key, TLS_KEY_SIZE);
        if (thread_start(NULL, "crane-lane", run_lane, dialling))
            return;
        lane_release(lane);
    } else if (socket >= 0) {
        close(socket);
    }
    free(dialling);
}

static void take_offer(struct client *client, struct bytes data)
{
    struct offer offer;
    struct endpoint endpoint = client->endpoint;
    size_t count = client->lane_count;
    if (data.size < sizeof(offer) ||
        !has_headroom((struct headroom){2 * count + 3, count, zeromq_needs.bytes}))
        return;
    memcpy(&offer, data.data, sizeof(offer));
    memcpy(client->key, offer.key, sizeof(offer.key));
    endpoint_set_port(&endpoint, (uint16_t)offer.port);
    for (size_t i = 0; i < count; i++)
        dial(client, &endpoint, i, true);
}

static struct peer *route(struct bridge *bridge, const uint8_t *id, struct bytes frame)
{
    (void)id;
    if (!bridge->peer_count)
        return NULL;
    if (frame.size < sizeof(struct frame_header) || !(word_at(frame, 0) & FRAME_OFFER))
        return client_of(bridge)->peer;
    take_offer(client_of(bridge), bytes_from(frame, sizeof(struct frame_header)));
    return NULL;
}

/* Most channels never carry much, and have only one lane, or none beside ZeroMQ. */
static int64_t tend_lanes(struct client *client, int64_t time)
{
    struct mirror *mirror = &client->peer->mirror;
    pthread_mutex_lock(&mirror->lock);
    bool heard = mirror->heard, is_beside = mirror->has_zeromq, has_lane = mirror->has_lane;
    size_t wanted =
        mirror->bulk >= WORTH_LANES && (is_beside || has_lane) ? client->lane_count : !is_beside;
    bool is_short = client->peer->lanes.open_count < wanted || (wanted && !has_lane);
    bool is_due = is_short && time >= client->dial_at;
    if (is_due && is_beside) {
        mirror->owed_flags |= FRAME_WANTS_LANES;
        mirror->bulk = 0;
    }
    pthread_mutex_unlock(&mirror->lock);
    if (!is_short && has_lane && time >= client->dial_at)
        client->dial_interval = 0;
    if (!is_due)
        return is_short ? client->dial_at : NEVER;
    int64_t longest = is_beside || has_lane ? LAST_OFFER_RETRY : 2 * PROBE_INTERVAL;
    int64_t shortest = is_beside ? FIRST_OFFER_RETRY : FIRST_LANE_RETRY;
    client->dial_interval = MIN(MAX(2 * client->dial_interval, shortest), longest);
    client->dial_at = time + client->dial_interval;
    for (size_t i = 0; !is_beside && i < wanted; i++)
        dial(client, &client->endpoint, i, heard);
    return is_beside ? time : client->dial_at;
}

/*
 * On this machine, only a worker that has ended refuses a connection. Across a network, so does a
 * tunnel or a firewall that is restarting, and that is no reason to give up a precious channel.
 */
static void check_worker_lives(struct client *client, struct channel *channel, int64_t time)
{
    bool local = endpoint_is_local(&client->endpoint), is_hasty = local || client->transient;
    if (!channel->silence || (channel->precious && !local))
        client->refused_since = 0;
    if (channel->silence < (is_hasty ? 1 : IDLE_PROBE_INTERVAL) || (channel->precious && !local) ||
        time - client->checked_at < SECOND)
        return;
    client->checked_at = time;
    if (!endpoint_refuses(&client->endpoint))
        client->refused_since = 0;
    else if (!client->refused_since)
        client->refused_since = time;
    else if (is_hasty || time - client->refused_since > REFUSAL_GRACE)
        channel_break(channel);
}

/*
 * libzmq never connects again once another protocol has answered, such as a proxy's error page.
 * That shows only as a socket that takes no more frames. A tunnel may likewise swallow a lane.
 */
static void redial_if_stuck(struct client *client, int error, int64_t time)
{
    void *socket = client->bridge.socket;
    int64_t silence = client->peer->mirror.channel.silence;
    if (silence < REDIAL_INTERVAL || time - client->redialled_at < REDIAL_INTERVAL ||
        (socket ? !error : error))
        return;
    client->redialled_at = time;
    if (socket) {
        zmq_disconnect(socket, client->text);
        zmq_connect(socket, client->text);
    } else {
        lanes_hang_up(&client->peer->lanes);
    }
}

static int64_t tend(struct peer *peer, int error, int64_t time)
{
    struct client *client = client_of(peer->bridge);
    struct channel *channel = &peer->mirror.channel;
    if (client->transient && channel->silence > VISITOR_SILENCE)
        channel_break(channel);
    check_worker_lives(client, channel, time);
    redial_if_stuck(client, error, time);
    return client->lane_count && !peer->abandoned ? tend_lanes(client, time) : NEVER;
}

/* After a batch it looks for the next. After a flush the app is waiting, and a timer is a waste. */
static void *run_sender(void *argument)
{
    struct client *client = argument;
    struct channel *channel = &client->peer->mirror.channel;
    for (uint64_t seen = 0;;) {
        uint32_t doorbell = ring_doorbell(&channel->out);
        if (client->closing)
            return NULL;
        uint64_t head = ring_head(&channel->out);
        bool dozes = head != seen && head > channel->flushed;
        seen = head;
        ring_set_reader_state(&channel->out, dozes ? READER_DOZING : READER_ASLEEP);
        bridge_take_turn(&client->bridge);
        ring_wait_for_data(&channel->out, doorbell, READER_ASLEEP,
                           dozes ? now() + DOZE_TIME : NEVER);
    }
}

static void stop_sender(struct client *client)
{
    client->closing = true;
    ring_nudge(&client->peer->mirror.channel.out);
    pthread_join(client->sender, NULL);
}

static void free_client(struct client *client)
{
    int error = errno;
    if (client->bridge.peer_count)
        peer_remove(client->peer);
    bridge_destroy(&client->bridge);
    free(client->text);
    free(client);
    errno = error;
}

static void close_client(struct channel *channel)
{
    struct client *client = client_of(peer_of(channel)->bridge);
    stop_sender(client);
    peer_abandon(channel);
    pthread_join(client->bridge.thread, NULL);
    free_client(client);
}

static struct client *new_client(const char *endpoint)
{
    static const struct role role = {true, route, tend};
    struct client *client = calloc(1, sizeof(*client));
    if (!client)
        return NULL;
    if (bridge_init(&client->bridge, &role) && (client->text = strdup(endpoint)) &&
        endpoint_parse(endpoint, &client->endpoint) &&
        (client->peer = peer_add(&client->bridge, -1)) &&
        getrandom(client->peer->id + 1, PEER_ID_SIZE - 1, 0) == PEER_ID_SIZE - 1) {
        client->peer->id[0] = 1; /* ids that start with zero are libzmq's */
        client->bridge.ends_with_peer = true;
        client->lane_count = count_lanes();
        return client;
    }
    free_client(client);
    return NULL;
}

static struct channel *start_client(struct client *client)
{
    struct channel *channel = &client->peer->mirror.channel;
    channel->in.space_doorbell = &channel->out.header->data_doorbell;
    channel->close = close_client;
    client->bridge.others[0].fd = zeromq_fd(client->bridge.socket);
    if (thread_start(&client->sender, "crane-send", run_sender, client)) {
        if (bridge_start(&client->bridge))
            return channel;
        stop_sender(client);
    }
    free_client(client);
    return NULL;
}

EXPORTED struct channel *bridge_connect(const char *endpoint, const uint8_t *server_key,
                                        const uint8_t *public_key, const uint8_t *secret_key)
{
    struct client *client = new_client(endpoint);
    if (!client)
        return NULL;
    struct bridge *bridge = &client->bridge;
    client->peer->mirror.has_zeromq = true;
    if (endpoint_is_local(&client->endpoint) || shortcut_disabled("lanes"))
        client->lane_count = 0;
    if (has_headroom(zeromq_needs))
        bridge->context = zmq_ctx_new();
    if (bridge->context)
        bridge->socket =
            curve_connect(bridge->context, endpoint, (struct bytes){client->peer->id, PEER_ID_SIZE},
                          server_key, public_key, secret_key);
    if (bridge->socket)
        return start_client(client);
    free_client(client);
    return NULL;
}

EXPORTED struct channel *bridge_connect_tls(const char *endpoint, const uint8_t *key,
                                            bool transient)
{
    struct client *client = new_client(endpoint);
    if (!client)
        return NULL;
    memcpy(client->key, key, TLS_KEY_SIZE);
    client->transient = transient;
    return start_client(client);
}
