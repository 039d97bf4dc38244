#include "crane/wire/transport/mirror.h"

#include "crane/base/system.h"

static void take_data(struct mirror *mirror, const struct frame_header *header, struct bytes data)
{
    struct ring *in = &mirror->channel.in;
    uint64_t head = ring_head(in);
    if (header->position > head) {
        /* Every frame in flight behind a lost one shows the same gap. Ask once for them all. */
        if (mirror->gap_reported != head + 1 || header->flags & FRAME_PROBE)
            mirror->owed_flags |= FRAME_GAP;
        mirror->gap_reported = head + 1;
        return;
    }
    if (head - header->position >= data.size)
        return;
    data = bytes_from(data, head - header->position);
    if (head + data.size - ring_tail(in) > RING_SIZE) {
        channel_break(&mirror->channel);
        return;
    }
    memcpy(ring_at(in, head), data.data, data.size);
    ring_publish(in, head + data.size, true);
}

void mirror_receive(struct mirror *mirror, struct bytes frame)
{
    struct ring *out = &mirror->channel.out;
    struct frame_header header = {.flags = FRAME_CLOSED};
    if (frame.size >= sizeof(header))
        memcpy(&header, frame.data, sizeof(header));
    if (header.flags & FRAME_CLOSED || header.received > ring_head(out) ||
        header.consumed > header.received) {
        channel_break(&mirror->channel);
        return;
    }
    mirror->heard = true;
    mirror->heard_at = now();
    if (mirror->unanswered_probes)
        mirror->probe_at = 0;
    mirror->unanswered_probes = 0;
    mirror->channel.hung_up = false;
    mirror->owes_answer |= header.flags & (FRAME_PROBE | FRAME_FIRST);
    mirror->peer_received = MAX(mirror->peer_received, header.received);
    if (header.flags & FRAME_GAP || mirror->sent < mirror->peer_received)
        mirror->sent = mirror->peer_received;
    if (header.consumed > ring_tail(out))
        ring_consume(out, header.consumed);
    take_data(mirror, &header, bytes_from(frame, sizeof(header)));
}

bool mirror_next(struct mirror *mirror, struct frame_header *header, struct bytes *data)
{
    struct channel *channel = &mirror->channel;
    *header = (struct frame_header){
        .flags = mirror->owed_flags | (mirror->heard ? 0 : FRAME_FIRST),
        .position = mirror->sent,
        .consumed = ring_tail(&channel->in),
        .received = ring_head(&channel->in),
    };
    *data = (struct bytes){ring_at(&channel->out, mirror->sent),
                           MIN(ring_head(&channel->out) - mirror->sent, MAX_FRAME_DATA)};
    return data->size || mirror->owed_flags || mirror->owes_answer ||
           header->consumed != mirror->told_consumed;
}

void mirror_sent(struct mirror *mirror, const struct frame_header *header, size_t size)
{
    mirror->sent += size;
    mirror->told_consumed = header->consumed;
    mirror->owed_flags = 0;
    mirror->owes_answer = false;
}
