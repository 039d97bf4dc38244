#include "crane/wire/channel.h"

#include "crane/base/private.h"
#include "crane/base/system.h"
#include "crane/wire/transport/spin.h"

/* Buffers that an unusually long packet made larger than this are not kept. */
#define KEPT_CAPACITY ((size_t)64 << 10)

bool channel_init(struct channel *channel, const struct ring_files *files, bool accepted)
{
    *channel = (struct channel){.socket = -1, .room_until = RING_SIZE};
    if (ring_map(&channel->in, files, accepted ? 0 : RING_FILE_SIZE) &&
        ring_map(&channel->out, files, accepted ? RING_FILE_SIZE : 0))
        return true;
    channel_destroy(channel);
    return false;
}

void channel_destroy(struct channel *channel)
{
    ring_unmap(&channel->in);
    ring_unmap(&channel->out);
    buffer_free(&channel->encoded);
    buffer_free(&channel->assembly);
}

void channel_break(struct channel *channel)
{
    channel->broken = true;
    ring_wake_all(&channel->in);
    ring_wake_all(&channel->out);
}

static long close_transport(void *argument)
{
    struct channel *channel = argument;
    channel->close(channel);
    return 0;
}

EXPORTED void channel_close(struct channel *channel)
{
    private_call(close_transport, channel);
}

void channel_flush(struct channel *channel, enum urgency urgency)
{
    if (urgency == SEND_HELD)
        return;
    if (urgency == SEND_NOW)
        atomic_store_explicit(&channel->flushed, channel->written, memory_order_relaxed);
    ring_publish(&channel->out, channel->written, urgency == SEND_NOW);
    if (channel->push)
        channel->push(channel);
}

void channel_wait(struct channel *channel, uint32_t ticket, enum reader_state as, int64_t deadline)
{
    if (channel->wait)
        channel->wait(channel, deadline);
    else
        ring_wait_for_data(&channel->in, ticket, as, deadline);
}

void channel_spin_and_wait(struct channel *channel, uint32_t ticket, enum reader_state as,
                           int64_t deadline)
{
    if (!spin_on(&channel->in, &channel->out, ticket))
        channel_wait(channel, ticket, as, deadline);
}

bool channel_await_room(struct channel *channel, size_t size, const _Atomic bool *give_up)
{
    int64_t patience = MILLISECOND;
    while (channel->written + size > channel->room_until) {
        channel->room_until = ring_tail(&channel->out) + RING_SIZE;
        if (channel->written + size <= channel->room_until)
            break;
        if (channel->broken || (give_up && *give_up))
            return false;
        channel_flush(channel, SEND_NOW);
        if (channel->stalled)
            channel->stalled(channel->stalled_context, size, now() + patience);
        else
            channel_wait_for_room(channel, size, now() + patience);
        patience = MIN(patience * 2, 200 * MILLISECOND);
    }
    return true;
}

bool channel_write(struct channel *channel, struct bytes bytes, enum urgency urgency)
{
    while (bytes.size) {
        size_t size = MIN(bytes.size, RING_STEP);
        if (!channel_await_room(channel, size, NULL))
            return false;
        memcpy(ring_at(&channel->out, channel->written), bytes.data, size);
        channel->written += size;
        bytes = bytes_from(bytes, size);
        if (bytes.size)
            channel_flush(channel, SEND_NOW);
    }
    channel_flush(channel, urgency);
    return !channel->broken;
}

bool channel_send(struct channel *channel, const struct message *message, enum urgency urgency)
{
    struct bytes tail;
    buffer_clear(&channel->encoded);
    bool sent = packet_encode(&channel->encoded, message, &tail) &&
                channel_write(channel, buffer_bytes(&channel->encoded), SEND_HELD) &&
                channel_write(channel, tail, urgency);
    if (channel->encoded.capacity > KEPT_CAPACITY)
        buffer_free(&channel->encoded);
    return sent;
}

static bool assemble(struct channel *channel, size_t available, struct bytes *body)
{
    struct buffer *assembly = &channel->assembly;
    size_t size = MIN(available, channel->assembly_size - assembly->size);
    buffer_add(assembly, (struct bytes){ring_at(&channel->in, channel->taken), size});
    channel->taken += size;
    ring_consume(&channel->in, channel->taken);
    if (assembly->size < channel->assembly_size)
        return false;
    channel->assembly_size = 0;
    *body = buffer_bytes(assembly);
    return true;
}

static bool take_packet(struct channel *channel, size_t available, struct bytes *body)
{
    if (channel->assembly_size)
        return assemble(channel, available, body);
    if (channel->assembly.data)
        buffer_free(&channel->assembly);

    uint32_t length;
    if (available < PACKET_PREFIX)
        return false;
    const char *start = ring_at(&channel->in, channel->taken);
    memcpy(&length, start, sizeof(length));
    available -= PACKET_PREFIX;
    if (length > RING_STEP) {
        if (length > MAX_PACKET || !buffer_reserve(&channel->assembly, length)) {
            channel_break(channel);
            return false;
        }
        channel->assembly_size = length;
        channel->taken += PACKET_PREFIX;
        return assemble(channel, available, body);
    }
    if (available < length)
        return false;
    *body = (struct bytes){start + PACKET_PREFIX, length};
    channel->taken += PACKET_PREFIX + length;
    return true;
}

bool channel_next_packet(struct channel *channel, struct bytes *body)
{
    /* The writer hears of space only in steps, so the tail need not move for each packet. */
    if (channel->taken / RING_STEP != ring_tail(&channel->in) / RING_STEP)
        ring_consume(&channel->in, channel->taken);
    uint64_t head = ring_head(&channel->in);
    if (head - channel->taken > RING_SIZE)
        channel_break(channel);
    else if (take_packet(channel, head - channel->taken, body))
        return true;
    atomic_store(&channel->seen, head);
    return false;
}

size_t channel_read(struct channel *channel, void *data, size_t size)
{
    size = MIN(MIN(size, RING_STEP), ring_head(&channel->in) - channel->taken);
    memcpy(data, ring_at(&channel->in, channel->taken), size);
    channel->taken += size;
    if (channel->taken / RING_STEP != ring_tail(&channel->in) / RING_STEP)
        ring_consume(&channel->in, channel->taken);
    return size;
}

bool channel_next(struct channel *channel, struct message *message)
{
    struct bytes body;
    if (!channel_next_packet(channel, &body))
        return false;
    if (message_decode(body, message))
        return true;
    channel_break(channel);
    return false;
}
