#include "crane/wire/bridge/mirror.h"

#include "crane/base/system.h"

/* On a slow link, the sender must hear of progress long before it hears of space. */
#define UPDATE_INTERVAL (250 * MILLISECOND)

bool mirror_hear(struct mirror *mirror, const struct frame_header *header, uint64_t size)
{
    struct ring *out = &mirror->channel.out;
    uint64_t end;
    if (header->flags & FRAME_CLOSED || header->received > ring_head(out) ||
        header->consumed > header->received ||
        __builtin_add_overflow(header->position, size, &end) ||
        end > ring_tail(&mirror->channel.in) + RING_SIZE) {
        channel_break(&mirror->channel);
        return false;
    }
    mirror->heard = true;
    mirror->heard_at = now();
    if (mirror->unanswered_probes)
        mirror->probe_at = 0;
    if (mirror->unanswered_probes > 1 || header->received > mirror->peer_received)
        mirror->confirmed_at = mirror->heard_at;
    mirror->unanswered_probes = 0;
    mirror->channel.hung_up = false;
    mirror->owes_answer |= header->flags & (FRAME_PROBE | FRAME_FIRST);
    mirror->peer_received = MAX(mirror->peer_received, header->received);
    if (header->flags & FRAME_GAP || mirror->sent < mirror->peer_received)
        mirror->sent = mirror->peer_received;
    if (header->consumed > ring_tail(out))
        ring_consume(out, header->consumed);
    return true;
}

char *mirror_target(const struct mirror *mirror, uint64_t position, size_t *size)
{
    if (position >= mirror->received)
        return ring_at(&mirror->channel.in, position);
    *size = MIN(*size, mirror->received - position);
    return NULL;
}

bool mirror_stored(struct mirror *mirror, uint64_t position, size_t size)
{
    struct span span = {position, position + size};
    for (size_t i = mirror->early_count; i--;) {
        struct span other = mirror->early[i];
        if (other.start > span.end || other.end < span.start)
            continue;
        span = (struct span){MIN(span.start, other.start), MAX(span.end, other.end)};
        mirror->early[i] = mirror->early[--mirror->early_count];
    }
    if (span.start <= mirror->received)
        mirror->received = MAX(mirror->received, span.end);
    else if (mirror->early_count < ARRAY_SIZE(mirror->early))
        mirror->early[mirror->early_count++] = span;
    else
        return false;
    return true;
}

void mirror_end_frame(struct mirror *mirror, size_t size)
{
    ring_set_head(&mirror->channel.in, mirror->received);
    mirror->bulk += size >= BULK_SIZE ? size : 0;
    mirror->owes_update |= size >= BULK_SIZE && now() - mirror->told_at > UPDATE_INTERVAL;
}

void mirror_receive(struct mirror *mirror, struct bytes frame)
{
    struct frame_header header = {.flags = FRAME_CLOSED};
    struct bytes data = {0};
    if (frame.size >= sizeof(header)) {
        memcpy(&header, frame.data, sizeof(header));
        data = bytes_from(frame, sizeof(header));
    }
    if (!mirror_hear(mirror, &header, data.size))
        return;
    uint64_t received = mirror->received;
    if (header.position > received) {
        /* Every frame in flight behind a lost one shows the same gap. Ask once for them all. */
        if (mirror->gap_reported != received + 1 || header.flags & FRAME_PROBE)
            mirror->owed_flags |= FRAME_GAP;
        mirror->gap_reported = received + 1;
    } else if (received - header.position < data.size) {
        data = bytes_from(data, received - header.position);
        memcpy(ring_at(&mirror->channel.in, received), data.data, data.size);
        mirror_stored(mirror, received, data.size);
    }
    mirror_end_frame(mirror, data.size);
}

/* Probes and their answers take ZeroMQ if it is there, since a lane may be stuck. */
static bool carries_probes(const struct mirror *mirror, enum carrier carrier)
{
    return carrier == (mirror->has_zeromq ? CARRIER_ZEROMQ : CARRIER_FIRST_LANE);
}

static bool carries_data(const struct mirror *mirror, enum carrier carrier, size_t backlog)
{
    bool by_lane = mirror->has_lane &&
                   (!mirror->has_zeromq || mirror_is_on_lanes(mirror) || backlog >= BULK_SIZE);
    if (carrier == CARRIER_ZEROMQ)
        return !by_lane;
    return by_lane && (carrier == CARRIER_FIRST_LANE || backlog >= MAX_FRAME_DATA / 2);
}

bool mirror_next(struct mirror *mirror, enum carrier carrier, struct frame_header *header,
                 struct bytes *data)
{
    struct channel *channel = &mirror->channel;
    size_t backlog = mirror_backlog(mirror);
    size_t size = carries_data(mirror, carrier, backlog) ? backlog : 0;
    uint64_t position = mirror->sent;
    /* The first frame on a lane repeats what ZeroMQ may have lost, and ZeroMQ's show no gap. */
    if (carrier == CARRIER_ZEROMQ ? mirror_is_on_lanes(mirror) : !mirror_is_on_lanes(mirror))
        position = mirror->peer_received;
    size += size ? mirror->sent - position : 0;

    bool probes = carries_probes(mirror, carrier);
    *header = (struct frame_header){
        .flags = probes ? mirror->owed_flags | (mirror->heard ? 0 : FRAME_FIRST) : 0,
        .position = position,
        .consumed = ring_tail(&channel->in),
        .received = mirror->received,
    };
    /* A tail of a few bytes would be a frame of its own. */
    bool takes_all = carrier != CARRIER_ZEROMQ && size < MAX_FRAME_DATA + BULK_SIZE;
    *data = (struct bytes){ring_at(&channel->out, position),
                           takes_all ? size : MIN(size, MAX_FRAME_DATA)};
    bool updates = carrier == (mirror->has_lane ? CARRIER_FIRST_LANE : CARRIER_ZEROMQ);
    return size || (probes && (mirror->owed_flags || mirror->owes_answer)) ||
           (updates && (mirror->owes_update || header->consumed != mirror->told_consumed));
}

void mirror_sent(struct mirror *mirror, enum carrier carrier, const struct frame_header *header,
                 size_t size)
{
    mirror->told_at = now();
    mirror->told_consumed = header->consumed;
    mirror->owes_update = false;
    if (carries_probes(mirror, carrier)) {
        mirror->owed_flags = 0;
        mirror->owes_answer = false;
    }
    if (!size)
        return;
    mirror->sent = header->position + size;
    mirror->bulk += size >= BULK_SIZE ? size : 0;
    if (carrier == CARRIER_ZEROMQ)
        return;
    if (!mirror_is_on_lanes(mirror))
        mirror->confirmed_at = mirror->told_at;
    mirror->lanes_end = MAX(mirror->lanes_end, mirror->sent);
}

void mirror_rewind(struct mirror *mirror)
{
    mirror->sent = mirror->peer_received;
    mirror->lanes_end = 0;
    mirror->owes_update = true;
}
