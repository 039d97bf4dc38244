/* Channels for Python, which has a thread to spare for each, and encodes for itself. */
#include "crane/base/system.h"
#include "crane/wire/bindings.h"
#include "crane/wire/channel.h"

EXPORTED bool blocking_send(struct channel *channel, const char *data, size_t size, bool more)
{
    return channel_write(channel, (struct bytes){data, size}, more ? SEND_HELD : SEND_NOW);
}

/* Returns 1 with a packet's body, 0 after the timeout, and -1 once the channel is broken. */
EXPORTED int blocking_receive(struct channel *channel, double seconds, struct bytes *body)
{
    int64_t deadline = now() + (int64_t)(seconds * (double)SECOND);
    for (;;) {
        uint32_t doorbell = ring_doorbell(&channel->in);
        bool broken = channel->broken;
        ring_set_reader_state(&channel->in, READER_WAITING);
        if (channel_next_packet(channel, body))
            return 1;
        if (broken)
            return -1;
        if (now() >= deadline)
            return 0;
        ring_wait_for_data(&channel->in, doorbell, READER_WAITING, deadline);
    }
}

EXPORTED void blocking_break(struct channel *channel)
{
    channel_break(channel);
}
