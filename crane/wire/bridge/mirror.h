/*
 * Keeps a channel's rings in step with those of a peer, over carriers that may lose frames.
 *
 * Every frame is numbered by its position in the stream, so a repeat is dropped and a gap is seen.
 * Bytes stay in the sender's ring until the peer's reader has consumed them. Both rings have one
 * size, so that one rule is both the retransmission buffer and the window.
 *
 * ZeroMQ loses frames without a word, so the receiver reports a gap there. Lanes overtake one
 * another, and lose frames only when they close, which the sender sees. The two rules never meet:
 * while any byte on a lane is unconfirmed, all unconfirmed bytes are on lanes.
 *
 * Callers hold `lock`.
 */
#pragma once

#include <pthread.h>

#include "crane/wire/channel.h"

#define MAX_FRAME_DATA ((size_t)256 << 10)
/* From here on, a lane is faster than ZeroMQ. */
#define BULK_SIZE ((size_t)16 << 10)

enum frame_flags {
    FRAME_FIRST = 1,        /* the sender has never heard from the receiver, and may be new to it */
    FRAME_PROBE = 2,        /* answer, even with nothing to say */
    FRAME_GAP = 4,          /* send again from `received` */
    FRAME_CLOSED = 8,       /* the sender has no such channel, or no longer */
    FRAME_WANTS_LANES = 16, /* from a client. A server of the first release ignores it */
    FRAME_OFFER = 32, /* the answer to that. Its data is a struct offer, and not the stream's */
};

struct frame_header {
    uint64_t flags;
    uint64_t position; /* of this frame's data in the sender's stream */
    uint64_t received; /* of the other stream */
    uint64_t consumed;
};

enum carrier {
    CARRIER_ZEROMQ,
    CARRIER_FIRST_LANE,
    CARRIER_OTHER_LANE, /* takes only long frames */
};

struct span {
    uint64_t start, end;
};

struct mirror {
    struct channel channel;
    pthread_mutex_t lock;
    bool has_zeromq, has_lane;

    uint64_t sent, peer_received;
    uint64_t lanes_end; /* of the data that lanes have taken */
    int64_t confirmed_at;

    uint64_t received;
    struct span early[4 * RING_SIZE / MAX_FRAME_DATA]; /* what has come beyond that, in no order */
    size_t early_count;

    uint64_t told_consumed;
    uint64_t gap_reported; /* one more than the position last asked for */
    uint64_t owed_flags;
    int64_t told_at;
    bool owes_answer, owes_update, heard;
    uint64_t bulk; /* bytes in long frames, in either direction */
    int64_t heard_at, probe_at;
    unsigned unanswered_probes;
};

/* A frame from ZeroMQ. Afterwards, the caller drops the lock and notifies the ring's reader. */
void mirror_receive(struct mirror *mirror, struct bytes frame);

/* The same in steps, for a lane. False if the channel has broken. */
bool mirror_hear(struct mirror *mirror, const struct frame_header *header, uint64_t size);
/* Where the bytes at `position` belong, or NULL for a repeat. It may reduce `size`. */
char *mirror_target(const struct mirror *mirror, uint64_t position, size_t *size);
/* False if there are too many gaps to remember. */
bool mirror_stored(struct mirror *mirror, uint64_t position, size_t size);
void mirror_end_frame(struct mirror *mirror, size_t size);

/* The next frame for this carrier, if any. Once it is on its way, call mirror_sent. */
bool mirror_next(struct mirror *mirror, enum carrier carrier, struct frame_header *header,
                 struct bytes *data);
void mirror_sent(struct mirror *mirror, enum carrier carrier, const struct frame_header *header,
                 size_t size);
/* A lane has closed, with whatever it held. */
void mirror_rewind(struct mirror *mirror);

static inline size_t mirror_backlog(const struct mirror *mirror)
{
    return ring_head(&mirror->channel.out) - mirror->sent;
}

/* Whether the peer has yet to confirm some of what was sent. */
static inline bool mirror_unconfirmed(const struct mirror *mirror)
{
    return mirror->peer_received < mirror->sent;
}

static inline bool mirror_is_on_lanes(const struct mirror *mirror)
{
    return mirror->peer_received < mirror->lanes_end;
}
