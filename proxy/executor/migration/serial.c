#include "proxy/executor/migration/serial.h"

#include "proxy/executor/cl/pending.h"
#include "proxy/executor/cl/transfer.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"

/* A driver keeps every command that it has yet to run. */
#define MAX_DEPTH 1024

/*
 * A transfer may have been promised an idle queue. Before a release, the app may have waited, and
 * so never have held as much as the driver would keep for commands that have yet to run.
 */
static bool can_overlap(struct executor *executor, const struct queue *busy,
                        const struct message *message)
{
    switch (message->op) {
    case OP_READ:
    case OP_WRITE:
    case OP_RELEASE:
    case OP_SERIALISE:
        return false;
    default:
        return !message->queue || (message->queue == busy->object.id &&
                                   !(busy->properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) &&
                                   ++executor->serial.depth < MAX_DEPTH);
    }
}

void serial_await_turn(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    struct queue *busy = object_find(executor, executor->serial.queue, KIND_QUEUE);
    if (busy && !can_overlap(executor, busy, message)) {
        if (!finish_queue(busy->context, busy->handle))
            busy->finished = busy->version;
        sweep(client, SEND_NOW);
        executor->serial.queue = executor->serial.depth = 0;
    }
    if (message->queue)
        executor->serial.queue = message->queue;
}

struct job *run_serialise(struct client *client, const struct message *message)
{
    /* In a move, the app replays before it adopts, and the migrator goes on storing meanwhile. */
    if (!client->executor->adopted && !client->executor->owner) {
        client->owns = true;
        executor_set_owner(client->executor, client);
    }
    if (!client->owns)
        return reply(client, message, CL_INVALID_OPERATION);
    if (!message->serialise.on)
        abandon_incoming(client);
    client->executor->serial.is_on = message->serialise.on;
    return reply(client, message, CL_SUCCESS);
}
