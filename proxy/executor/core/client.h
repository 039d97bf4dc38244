/* Replies to clients, their jobs, and the ways to wake the owner. */
#pragma once

#include "proxy/executor/core/state.h"

void executor_unref(struct executor *executor);
/*
 * A handler drops the lock between these. It keeps its client's turn, so that client sends nothing
 * meanwhile, and it counts as a job, so nothing is spilled. Sweeps and other clients do get in.
 */
void executor_step_out(struct executor *executor);
void executor_step_in(struct executor *executor);
void executor_nudge_owner(struct executor *executor);
void executor_request_sweep(struct executor *executor);
void send_answer(struct client *client, uint64_t tag, uint64_t key, struct bytes value);
void send_reply(struct client *client, uint64_t tag, struct reply_fields fields);
/* Replies, or reports a streamed message's failure. Returns no job, for a handler to return. */
struct job *reply(struct client *client, const struct message *message, cl_int status);
/* A zeroed struct of `size` bytes that starts with a job. On failure, replies and returns NULL. */
void *job_new(struct client *client, const struct message *message, size_t size, void *subject,
              void (*wait)(struct job *), void (*end)(struct job *));
/* Ends and frees one that has been waited for. */
void job_finish(struct job *job);
/* Waits for it and ends it, so that the client's next message cannot get ahead. Returns NULL. */
struct job *job_run(struct job *job);

/* Sends the result of any clGet*Info as an answer. Evaluates to the driver's status. */
#define ANSWER_INFO(client, tag, key, function, ...)                                               \
    ({                                                                                             \
        AUTO_BUFFER(info_);                                                                        \
        cl_int answered_ = READ_INFO(&info_, function, __VA_ARGS__);                               \
        if (!answered_)                                                                            \
            send_answer(client, tag, key, buffer_bytes(&info_));                                   \
        answered_;                                                                                 \
    })
void executor_set_owner(struct executor *executor, struct client *owner);
