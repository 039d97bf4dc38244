#include "shim/queue/hold.h"

#include "shim/queue/command.h"
#include "shim/queue/operand.h"
#include "shim/remote/connection.h"

struct held {
    struct node node;  /* on its queue */
    struct node ready; /* on app.ready, once it has no blockers */
    size_t blockers;   /* withheld events, and one more while it must first reach the front */
    bool needs_front;
    struct command command;
    cl_event event;
    struct buffer packet;  /* owns the bytes of command.message */
    struct buffer objects; /* referenced: the wait list first, then all that the command uses */
};

static bool waits_for_the_app(const struct command *command)
{
    for (cl_uint i = 0; i < command->wait_count; i++) {
        if (event_is_withheld(command->waits[i]))
            return true;
    }
    return false;
}

bool command_must_be_held(const struct command *command)
{
    cl_command_queue queue = command->queue;
    return (queue->held.first &&
            (queue_in_order(queue) || queue->held_barrier || command_follows_all(command))) ||
           waits_for_the_app(command);
}

static void keep(void *holder, void *object)
{
    struct held *held = holder;
    if (object)
        objects_keep(&held->objects, object);
}

static void free_held(struct held *held)
{
    objects_free(&held->objects);
    buffer_free(&held->packet);
    free(held);
}

static void unblock(struct held *held)
{
    if (!--held->blockers)
        list_append(&app.ready, &held->ready);
}

void unblock_dependants(cl_event event)
{
    struct bytes dependants = buffer_bytes(&event->dependants);
    for (size_t i = 0; i < word_count(dependants); i++)
        unblock((struct held *)(uintptr_t)word_at(dependants, i));
    if (dependants.data)
        buffer_free(&event->dependants);
}

/* The event of its wait list at `index`, and after the last of those its queue's held barrier. */
static cl_event blocker_at(const struct command *command, cl_uint index)
{
    cl_event event =
        index < command->wait_count ? command->waits[index] : command->queue->held_barrier;
    return event && event_is_withheld(event) ? event : NULL;
}

static bool count_blockers(struct held *held)
{
    const struct command *command = &held->command;
    for (cl_uint i = 0; i <= command->wait_count; i++) {
        cl_event blocker = blocker_at(command, i);
        if (!blocker)
            continue;
        if (!buffer_reserve(&blocker->dependants, sizeof(uint64_t))) {
            while (i--) {
                if ((blocker = blocker_at(command, i)))
                    blocker->dependants.size -= sizeof(uint64_t);
            }
            return false;
        }
        buffer_add_word(&blocker->dependants, (uintptr_t)held);
        held->blockers++;
    }
    held->needs_front = command->queue->held.first &&
                        (queue_in_order(command->queue) || command_follows_all(command));
    held->blockers += held->needs_front;
    return true;
}

cl_int hold_command(const struct command *command, cl_event event)
{
    struct held *held = malloc(sizeof(*held));
    if (!held)
        return CL_OUT_OF_HOST_MEMORY;
    *held = (struct held){.command = *command, .event = event};
    for (cl_uint i = 0; i < command->wait_count; i++)
        keep(held, command->waits[i]);
    keep(held, event);
    keep(held, command->keeps);
    visit_operands(&command->message, keep, held);
    if (held->objects.failed || !packet_encode(&held->packet, &command->message, NULL) ||
        !packet_take(&(struct bytes){held->packet.data, held->packet.size},
                     &held->command.message) ||
        !count_blockers(held)) {
        free_held(held);
        return CL_OUT_OF_HOST_MEMORY;
    }
    held->command.waits = (cl_event *)held->objects.data;
    held->command.blocking = false;
    list_append(&command->queue->held, &held->node);
    if (command_is_barrier(command))
        command->queue->held_barrier = event;
    /* Another thread is sending the barrier that it is behind, and takes this one next. */
    if (!held->blockers)
        list_append(&app.ready, &held->ready);
    return CL_SUCCESS;
}

bool holds_command_before(cl_command_queue queue, uint64_t id)
{
    struct held *oldest = list_first(&queue->held, struct held);
    return oldest && oldest->event->object.id <= id && !app.lost;
}

static void stop_holding(struct held *held)
{
    cl_command_queue queue = held->command.queue;
    list_remove(&app.ready, &held->ready);
    list_remove(&queue->held, &held->node);
    if (queue->held_barrier == held->event)
        queue->held_barrier = NULL;
    struct held *front = list_first(&queue->held, struct held);
    if (front && front->needs_front) {
        front->needs_front = false;
        unblock(front);
    }
}

/* Sending may drop the lock. A command stays listed till then, to hold back those that follow. */
void release_held_commands(void)
{
    if (app.releasing)
        return;
    app.releasing = true;
    while (app.ready.first) {
        struct held *held = container_of(app.ready.first, struct held, ready);
        cl_command_queue queue = held->command.queue;
        cl_int status = command_dispatch(&held->command, held->event, false);
        if (status && !event_has_ended(held->event))
            event_end(held->event, status);
        stop_holding(held);
        if (held->event->callbacks.first)
            event_watch(held->event);
        /* The app may have flushed the queue while the command was held. */
        queue_flush(queue, app.connection->streaming);
        free_held(held);
        announce_change();
    }
    app.releasing = false;
}
