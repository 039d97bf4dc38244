/* The way to an executor, by any route. */
#pragma once

#include "proxy/executor/core/api.h"
#include "shim/core/app.h"

/* Sees an executor's messages first, and returns true for those that go no further. */
struct interceptor {
    bool (*take)(struct interceptor *interceptor, const struct message *message);
};

struct connection {
    bool direct, lost, retired, owes_pong;
    struct request *listener; /* the thread that waits for this is reading the channel */
    enum urgency streaming;
    pthread_t receiver;
    unsigned waiters;                /* threads that have dropped the lock, and will use it again */
    struct interceptor *interceptor; /* during a replay */
    uint64_t poll_tag;               /* of the poll that has yet to be answered, or zero */
    int64_t polled_at;

    struct channel *channel;
    /* Measurements, which are zero at first. */
    size_t segment_size;
    int64_t round_trip;

    const struct executor_api *api;
    struct client client;
    _Atomic uint32_t nudges; /* a futex */
    unsigned jobs_aside;     /* those that a thread of their own is waiting for */
    char *path;

    struct buffer device_name;
    uint64_t memory_limit; /* the host's, or zero for none */
    bool limit_reported;
    bool freezes; /* an executor of the first release cannot serve a protected app */
    bool has_svm; /* nor has it SVM, whatever its device has */

    /* silence.c */
    bool unreachable, timed_out;
    int64_t next_inquiry;
};

/* Fill in what is wanted, and leave the rest zero. */
struct request {
    int64_t deadline;
    struct answers *answers;
    struct buffer *text;

    struct node node;
    struct message *message; /* to be sent again after a recovery */
    uint64_t tag, value;
    cl_int status;
    bool done;
};

/* Whether the driver is handed the app's own memory. A discrete device's would find it pageable. */
static inline bool connection_passes_pointers(const struct connection *connection)
{
    return connection->direct && !connection->client.discrete;
}

static inline bool connection_is_remote(const struct connection *connection)
{
    return !connection->direct && connection->channel->socket < 0;
}

/* Connects and says hello. On failure, returns NULL with the reason in `problem`. */
struct connection *connection_open(const struct connect_fields *location, int64_t deadline,
                                   struct buffer *problem);
/* Makes the executor the app's. `paused` is for its host's figures. */
bool connection_adopt(struct connection *connection, int64_t paused, int64_t deadline);
/* The connection must not be the app's. Drops the lock. */
void connection_close(struct connection *connection);

cl_int connection_send(struct connection *connection, const struct message *message,
                       enum urgency urgency);
/* Before a long message, drops the lock until the channel has room for the start of it. */
void connection_await_room(struct connection *connection, size_t size);
/*
 * A request in two steps, so that more can be sent in between. The wait drops the lock. Unless it
 * has a deadline, it lasts through a recovery, after which the app has another connection.
 */
void connection_post(struct connection *connection, struct message *message,
                     struct request *request);
cl_int connection_await(struct connection *connection, struct request *request);
cl_int connection_call(struct connection *connection, struct message *message,
                       struct request *request);

/* Has another thread read the channel, in case the listener is in a signal handler for good. */
void connection_evict_listener(struct connection *connection);

/* The same, on the app's connection. */
static inline cl_int stream(const struct message *message)
{
    return connection_send(app.connection, message, app.connection->streaming);
}

static inline cl_int ask_for(struct message *message, struct request *request)
{
    return app.connection ? connection_call(app.connection, message, request) : CL_OUT_OF_RESOURCES;
}

static inline cl_int ask(struct message *message)
{
    return ask_for(message, &(struct request){0});
}

/* Sends what handlers and destructors have left to be sent. */
void send_deferred(void);

/* Of the app's connection. The first call measures it, and drops the lock. */
int64_t connection_round_trip(void);
