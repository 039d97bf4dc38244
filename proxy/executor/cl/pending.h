/*
 * Commands that have not been reported, and the sweep that finds and reports those that have ended.
 *
 * Each event is reported once and then forgotten: from there on the shim answers for it. Nothing
 * watches an event unless asked to. Instead, whatever ends a wait sweeps up all that has finished.
 *
 * A sweep looks only at the front of each busy queue. Out of order, a command that is known to have
 * ended is brought to the front, and the others are searched only now and then.
 */
#pragma once

#include "proxy/executor/cl/command.h"

/* A command stays pending until a sweep finds it finished, and reports it. */
struct pending {
    struct node node;
    uint64_t id, version;
    uint64_t follows; /* it ends after its queue's commands up to this version */
    uint64_t barrier; /* and after this event, and those in `waits` */
    struct queue *queue;
    cl_event event, first;
    struct staging staging;
    struct buffer known; /* of a read */
    bool delivers, watched;
    bool over; /* a wait or a callback has shown that it has ended, whatever its status says */
    cl_int status;
    size_t wait_count;
    uint64_t waits[];
};

bool add_pending(struct command *command);
void report_failure(struct client *client, uint64_t event, cl_int status);
/* Has the next sweep find an event that is known to have ended. */
void note_end(struct executor *executor, uint64_t event, bool succeeded);
void sweep(struct client *client, enum urgency urgency);
void forget_pending(struct executor *executor, struct queue *queue);
void send_read_data(struct client *client, uint64_t event, struct bytes known, size_t offset,
                    struct bytes data);
