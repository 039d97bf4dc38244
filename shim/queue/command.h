/* What every clEnqueue* goes through: checks, holding back, sending, and waiting. */
#pragma once

#include "shim/queue/event.h"

struct command {
    struct message message;
    cl_command_queue queue;
    cl_command_type type;
    cl_uint wait_count;
    const cl_event *waits;
    cl_event *event_out;
    bool blocking;

    uint64_t signature;
    /*
     * What the shim's own checks make of it, if they fail. Drivers differ at the edges, so the
     * driver has the last word, unless the command is held or the app is in a pool.
     */
    cl_int suspect;
    bool signature_decides; /* the signature holds all that made it suspect, so one validation is
                               enough */
    bool tries_memory;      /* an operand may be untried */
    bool is_segment;
    bool has_turn;     /* see coherence.c */
    bool is_own;       /* Crane's, and not the app's */
    bool skips_known;  /* a read leaves out the chunks that its target already has */
    const char *label; /* for a trace */

    struct host_box host; /* of a read or a write */
    struct object *keeps; /* owns the host memory, or is the build that a launch runs */
};

/* Checks the queue and the wait list. */
cl_int command_begin(struct command *command, cl_command_queue queue, cl_command_type type,
                     cl_uint wait_count, const cl_event *waits, cl_event *event_out);
cl_int command_submit(struct command *command);
/* Submits a command that does nothing but take its place in the queue. */
cl_int command_submit_empty(struct command *command);

/* For hold.c. Sends it, in segments if it is a long transfer. `event` may be NULL. */
cl_int command_dispatch(struct command *command, cl_event event, bool may_ask);

/* Sends one of Crane's own ahead of what is held. Returns its event, or NULL. */
cl_event command_send_own(struct command *command);
/* Adds an event to a wait list, unless its end has been reported. */
void follow_event(uint64_t id, struct buffer *waits);

/* For segment.c. Sends it whole. */
cl_int command_send(struct command *command, cl_event event, bool may_ask);
cl_event command_new_event(const struct command *command);
/* Waits for its wait list, and for the earlier commands of a queue that is in order. */
void command_await_turn(const struct command *command);

static inline bool command_is_barrier(const struct command *command)
{
    return command->message.op == OP_MARKER && command->message.marker.barrier;
}

static inline bool command_follows_all(const struct command *command)
{
    return command->message.op == OP_MARKER && !command->wait_count;
}

struct request;
/* Sends a write and its bytes. With `validation`, waits for the reply. */
cl_int send_write(struct message *message, const struct host_box *host, struct request *validation);
/* Destructors may run in the middle of a send, so queue_outlast leaves its marker for this. */
void send_outlasting_markers(void);

/* Keeps the queue and `object` alive until all that has been sent has finished. It does not wait.
 */
void queue_outlast(cl_command_queue queue, struct object *object);
