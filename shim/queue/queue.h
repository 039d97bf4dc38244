/* Queues, and waiting for them. */
#pragma once

#include "crane/wire/channel.h"
#include "shim/core/object.h"

struct _cl_command_queue {
    struct object object;
    struct node node;
    cl_context context;
    cl_device_id device;
    cl_command_queue_properties flags;
    struct buffer properties;
    /* Counts of commands: sent, flushed, and known to have finished. */
    uint64_t sent, flushed, finished;
    uint64_t early; /* and those that the app takes to have finished: see early.h */
    size_t staged;  /* bytes of transfers since it was last idle */
    struct list held;
    cl_event held_barrier; /* of the newest */
    unsigned segmenting;   /* transfers that have segments left to send */
    bool waits_elsewhere;  /* one of its commands has waited for an event that is not its own */
};

static inline bool queue_in_order(cl_command_queue queue)
{
    return !(queue->flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
}

static inline bool queue_is_idle(cl_command_queue queue)
{
    return queue->finished == queue->sent;
}

static inline bool queue_seems_idle(cl_command_queue queue)
{
    return queue_is_idle(queue) || queue->early == queue->sent;
}

cl_int queue_flush(cl_command_queue queue, enum urgency urgency);

/* These wait for what has been sent, and not for what is held. */
cl_int queue_finish(cl_command_queue queue, int64_t deadline);
cl_int finish_all_queues(int64_t deadline);

/*
 * After a blocking call: lets the app see all that its commands, and those before, have done.
 * Returns a late error, if there is one.
 */
cl_int queue_publish(cl_command_queue queue);
