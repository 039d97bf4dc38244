/*
 * Keeps a channel's rings in step with those of a peer, over a link that may lose frames.
 *
 * Every frame is numbered by its position in the stream, so a repeat is dropped and a gap is seen.
 * Bytes stay in the sender's ring until the peer's reader has consumed them. Both rings have one
 * size, so that one rule is both the retransmission buffer and the window.
 */
#pragma once

#include "crane/wire/channel.h"

#define MAX_FRAME_DATA ((size_t)256 << 10)

enum frame_flags {
    FRAME_FIRST = 1,  /* the sender has never heard from the receiver, and may be new to it */
    FRAME_PROBE = 2,  /* answer, even with nothing to say */
    FRAME_GAP = 4,    /* send again from `received` */
    FRAME_CLOSED = 8, /* the sender has no such channel, or no longer */
};

struct frame_header {
    uint64_t flags;
    uint64_t position; /* of this frame's data in the sender's stream */
    uint64_t received; /* of the other stream */
    uint64_t consumed;
};

struct mirror {
    struct channel channel;
    uint64_t sent, peer_received;
    uint64_t told_consumed;
    uint64_t gap_reported; /* one more than the position last asked for */
    uint64_t owed_flags;
    bool owes_answer, heard;
    int64_t heard_at, probe_at;
    unsigned unanswered_probes;
};

void mirror_receive(struct mirror *mirror, struct bytes frame);

/* The next frame to send, if any. Once it is on its way, call mirror_sent. */
bool mirror_next(struct mirror *mirror, struct frame_header *header, struct bytes *data);
void mirror_sent(struct mirror *mirror, const struct frame_header *header, size_t size);

/* Whether the peer has yet to confirm some of what was sent. */
static inline bool mirror_unconfirmed(const struct mirror *mirror)
{
    return mirror->peer_received < mirror->sent;
}
