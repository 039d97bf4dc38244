/*
 * Commands that wait, however indirectly, for an unset user event. They stay here until it is set,
 * so that an executor never has work that it cannot finish, and a move need not wait for the app.
 */
#include "shim/command.h"
#include "shim/link.h"

struct held {
    struct node node;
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
            (queue_in_order(queue) || queue->held_barriers || command_follows_all(command))) ||
           waits_for_the_app(command);
}

static void keep(void *holder, void *object)
{
    struct held *held = holder;
    if (object && buffer_reserve(&held->objects, sizeof(uint64_t)))
        buffer_add_word(&held->objects, (uintptr_t)object_ref(object));
}

static void free_held(struct held *held)
{
    for (size_t i = 0; i < held->objects.size / sizeof(void *); i++)
        object_unref(((void **)held->objects.data)[i]);
    buffer_free(&held->objects);
    buffer_free(&held->packet);
    free(held);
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
                     &held->command.message)) {
        free_held(held);
        return CL_OUT_OF_HOST_MEMORY;
    }
    held->command.waits = (cl_event *)held->objects.data;
    held->command.blocking = false;
    list_append(&command->queue->held, &held->node);
    command->queue->held_barriers += command_is_barrier(command);
    return CL_SUCCESS;
}

bool holds_command_before(cl_command_queue queue, uint64_t id)
{
    struct held *oldest = list_first(&queue->held, struct held);
    return oldest && oldest->event->object.id <= id && !app.lost;
}

static struct held *find_ready(void)
{
    list_for_each (struct _cl_command_queue, queue, &app.queues) {
        list_for_each (struct held, held, &queue->held) {
            bool behind = held->node.previous && command_follows_all(&held->command);
            if (!behind && !waits_for_the_app(&held->command))
                return held;
            if (queue_in_order(queue) || command_is_barrier(&held->command))
                break;
        }
    }
    return NULL;
}

/* Sending may drop the lock. A command stays listed till then, to hold back those that follow. */
void release_held_commands(void)
{
    if (app.releasing)
        return;
    app.releasing = true;
    for (struct held *held; (held = find_ready());) {
        cl_command_queue queue = held->command.queue;
        cl_int status = command_send(&held->command, held->event, false);
        if (status && !event_has_ended(held->event))
            event_end(held->event, status);
        list_remove(&queue->held, &held->node);
        queue->held_barriers -= command_is_barrier(&held->command);
        if (held->event->callbacks.first)
            event_watch(held->event);
        /* The app may have flushed the queue while the command was held. */
        queue_flush(queue, app.link->streaming);
        free_held(held);
        announce_change();
    }
    app.releasing = false;
}
