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
        uint32_t ticket = channel_ticket(channel);
        bool broken = channel->broken;
        channel_set_reader(channel, READER_WAITING);
        if (channel_next_packet(channel, body))
            return 1;
        if (broken)
            return -1;
        if (now() >= deadline)
            return 0;
        channel_wait(channel, ticket, READER_WAITING, deadline);
    }
}

/* Fills `data`. False if the channel breaks, or nothing comes for so many seconds. */
EXPORTED bool blocking_read(struct channel *channel, char *data, size_t size, double seconds)
{
    int64_t patience = (int64_t)(seconds * (double)SECOND), deadline = now() + patience;
    while (size) {
        uint32_t ticket = channel_ticket(channel);
        bool broken = channel->broken;
        channel_set_reader(channel, READER_WAITING);
        size_t count = channel_read(channel, data, size);
        if (!count && (broken || now() >= deadline))
            return false;
        if (count)
            deadline = now() + patience;
        else
            channel_wait(channel, ticket, READER_WAITING, deadline);
        data += count;
        size -= count;
    }
    return true;
}

EXPORTED void blocking_break(struct channel *channel)
{
    channel_break(channel);
}
