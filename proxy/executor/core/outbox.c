#include "proxy/executor/core/outbox.h"

bool outbox_put(struct outbox *outbox, const struct message *message)
{
    pthread_mutex_lock(&outbox->lock);
    size_t before = outbox->packets.size;
    bool encoded = packet_encode(&outbox->packets, message, NULL);
    if (encoded) {
        outbox->in_use = true;
    } else {
        outbox->packets.size = before;
        outbox->packets.failed = false;
    }
    pthread_mutex_unlock(&outbox->lock);
    return encoded;
}

void outbox_flush(struct outbox *outbox, struct channel *channel)
{
    while (outbox->in_use) {
        pthread_mutex_lock(&outbox->lock);
        struct buffer packets = outbox->packets;
        outbox->packets = (struct buffer){0};
        outbox->in_use = packets.size;
        pthread_mutex_unlock(&outbox->lock);
        if (packets.size)
            channel_write(channel, buffer_bytes(&packets), SEND_NOW);
        buffer_free(&packets);
    }
}
