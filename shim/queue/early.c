#include "shim/queue/early.h"

#include "shim/remote/connection.h"

void early_consider(const struct command *command, cl_event event)
{
    cl_command_queue queue = command->queue;
    bool writes = command->message.op == OP_WRITE && command->blocking;
    if (!(writes || command->message.op == OP_MARKER) || !app.returns_early ||
        app.connection->direct || !queue_in_order(queue) || !queue_seems_idle(queue) ||
        (writes && app.early && app.early->context != queue->context))
        return;
    for (cl_uint i = 0; i < command->wait_count; i++) {
        if (!event_seems_ended(command->waits[i]))
            return;
    }
    queue->early = queue->sent + 1;
    if (event)
        event->is_early = true;
    /* It follows the one before, so the latest stands for them all. */
    if (writes)
        app.early = event;
}

void early_follow(const struct command *command, struct buffer *waits)
{
    cl_command_queue queue = command->queue;
    if (!app.early || app.early->queue == queue || app.early->context != queue->context)
        return;
    uint64_t id = app.early->object.id;
    if (queue_in_order(queue) || !command_follows_all(command)) {
        buffer_add_word(waits, id);
        return;
    }
    /* With a wait list, a barrier or a marker would no longer follow all earlier commands. */
    queue->sent++;
    waits->failed |= stream(&(struct message){OP_MARKER, .queue = queue->object.id,
                                              .waits = BYTES_OF(id)}) != CL_SUCCESS;
}

void early_settle(cl_event event)
{
    if (event->is_early && !event_has_ended(event))
        wait_for_events(1, &event);
}
