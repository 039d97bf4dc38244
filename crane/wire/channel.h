/*
 * Packets in both directions, in order and exactly once, over a pair of rings. The other end
 * either maps the same rings (local.h), or has a copy that a network keeps in step (bridge.h).
 *
 * One thread at a time may send, and one at a time may receive.
 */
#pragma once

#include "crane/wire/codec.h"
#include "crane/wire/transport/ring.h"

/* How soon the other end must hear of a packet. */
enum urgency {
    SEND_HELD,    /* more follows at once: publish it with that */
    SEND_BATCHED, /* within DOZE_TIME */
    SEND_NOW,
};

/* How long a reader that has just had packets waits for more before it sleeps in earnest. */
#define DOZE_TIME (200 * MICROSECOND)

struct channel {
    struct ring in, out;
    _Atomic bool broken;
    _Atomic bool precious; /* a bridge keeps it however long the other end is away */

    /* Sending. */
    uint64_t written, room_until;
    _Atomic uint64_t flushed; /* the end of the last packet that was urgent */
    struct buffer encoded;
    /*
     * Called while `out` is full, in place of channel_wait_for_room. A sender that also receives
     * must do so here, or both ends stall.
     */
    void (*stalled)(void *context, size_t size, int64_t deadline);
    void *stalled_context;

    /* Receiving. A packet too long to read in place is gathered in `assembly`. */
    uint64_t taken;
    _Atomic uint64_t seen; /* the head when channel_next last found no whole packet */
    struct buffer assembly;
    size_t assembly_size;

    /* The transport's. */
    void (*close)(struct channel *channel);
    /* If it has these, the channel's users work its sockets themselves. */
    void (*push)(struct channel *channel);
    void (*wait)(struct channel *channel, int64_t deadline);
    int socket;
    /* How long a bridge's probes have gone unanswered. Each change wakes the receivers. */
    _Atomic int64_t silence;
    /* A server's connection was closed from afar, and the client has not been heard from since. */
    _Atomic bool hung_up;
};

/* The two ends that map the same files differ in `accepted`. */
bool channel_init(struct channel *channel, const struct ring_files *files, bool accepted);
void channel_destroy(struct channel *channel);

/* Any thread may break a channel: that wakes all who wait on it. */
void channel_break(struct channel *channel);
/* Tells the other end, and frees the channel. Nobody else may be using it. */
void channel_close(struct channel *channel);

/* Fails if the channel is broken, or once `give_up`, which may be NULL, is set. */
bool channel_await_room(struct channel *channel, size_t size, const _Atomic bool *give_up);

static inline bool channel_has_room(const struct channel *channel, size_t size)
{
    uint64_t end = channel->written + size;
    return end <= channel->room_until || end <= ring_tail(&channel->out) + RING_SIZE;
}

/* One sleep, for a caller that has flushed. Any thread may call it. */
static inline void channel_wait_for_room(struct channel *channel, size_t size, int64_t deadline)
{
    ring_wait_for_space(&channel->out, size, deadline);
}

/* Whether the next send would have to wake somebody. */
static inline bool channel_peer_sleeps(const struct channel *channel)
{
    return ring_reader_sleeps(&channel->out);
}

/* These wait for space. They fail if the channel is broken, or the message cannot be encoded. */
bool channel_send(struct channel *channel, const struct message *message, enum urgency urgency);
bool channel_write(struct channel *channel, struct bytes bytes, enum urgency urgency);
void channel_flush(struct channel *channel, enum urgency urgency);

/* The next packet's body, if all of it has come. It is valid until the next call. */
bool channel_next_packet(struct channel *channel, struct bytes *body);
/* The same, decoded. A malformed packet breaks the channel. */
bool channel_next(struct channel *channel, struct message *message);

/* Copies what has come, up to `size`, for a stream that is not of packets. Returns how much. */
size_t channel_read(struct channel *channel, void *data, size_t size);

/* Whether the receiver has reason to look again. */
static inline bool channel_has_news(const struct channel *channel)
{
    return ring_head(&channel->in) != atomic_load(&channel->seen) || channel->broken;
}

/*
 * To sleep: take a ticket, set the reader's state, look for news once more, and wait. The wait may
 * end early. Afterwards the state is unknown, until this thread or another sets it again.
 */
static inline uint32_t channel_ticket(const struct channel *channel)
{
    return ring_doorbell(&channel->in);
}

static inline void channel_set_reader(struct channel *channel, enum reader_state state)
{
    ring_set_reader_state(&channel->in, state);
}

/* `as` is READER_WAITING for a thread that waits for a reply, and READER_ASLEEP for any other. */
void channel_wait(struct channel *channel, uint32_t ticket, enum reader_state as, int64_t deadline);
/* The same, after a spin if the worker allows that. */
void channel_spin_and_wait(struct channel *channel, uint32_t ticket, enum reader_state as,
                           int64_t deadline);

/* Wakes this end's reader as a packet would. */
static inline void channel_notify(struct channel *channel)
{
    ring_notify(&channel->in, true);
}

/* Wakes all of this end's readers, whatever their state. */
static inline void channel_wake_readers(struct channel *channel)
{
    ring_wake_all(&channel->in);
}
