/* Events. Once one has been reported, its status and times live here, and outlast any move. */
#pragma once

#include "shim/queue/host_box.h"
#include "shim/queue/queue.h"

struct _cl_event {
    struct object object;
    struct node node; /* on a range of app.reads, or on app.outlasting */
    cl_context context;
    cl_command_queue queue; /* NULL for a user event */
    cl_command_type type;
    cl_int status;
    bool sent, watched, has_times, failed_remotely;
    bool is_early;     /* see early.h */
    bool follows_all;  /* its command waits for every earlier one, even out of order */
    uint64_t position; /* among its queue's commands */
    int64_t first_polled;
    cl_ulong times[PROFILING_TIMES];
    struct list callbacks;
    struct buffer dependants; /* the held commands that wait for it to be sent, or to end */

    struct host_box target; /* where a read's bytes go */
    bool is_landing;        /* it is in app.reads */
    cl_event first_segment; /* of a transfer that was cut: its times start there */
    struct object *keeps;   /* alive until the end */

    /* Only when tracing. */
    char *label;
    int64_t sent_at;
};

cl_event event_new(cl_context context, cl_command_queue queue, cl_command_type type);

static inline bool event_has_ended(cl_event event)
{
    return event->status <= CL_COMPLETE;
}

/* An unset user event, or that of a held command. Only the app can bring it to an end. */
static inline bool event_is_withheld(cl_event event)
{
    return !event->sent && !event_has_ended(event);
}

struct callback;
/* If the event has the callback's status already, that runs on the call's way out. */
void event_add_callback(cl_event event, struct callback *callback, struct call *call);

/* Its command is about to be sent. Returns false when out of memory. */
bool event_sending(cl_event event);
void event_set_status(cl_event event, cl_int status);
void event_end(cl_event event, cl_int status);
void event_reported(cl_event event, cl_int status, struct bytes times);
void fail_unreported_events(cl_int status);
/* Has the executor report it unasked. */
void event_watch(cl_event event);

/* Returns CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST if any of them failed. */
cl_int wait_for_events(cl_uint count, const cl_event *events);
