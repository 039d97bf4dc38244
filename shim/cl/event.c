#include "shim/cl/context.h"
#include "shim/queue/callback.h"
#include "shim/queue/coherence.h"
#include "shim/queue/command.h"
#include "shim/queue/early.h"
#include "shim/queue/hold.h"
#include "shim/remote/connection.h"
#include "shim/remote/validation.h"

/* An app that spins on an event has the driver asked after an eighth of its wait, within these. */
#define POLL_BACKOFF 8
#define MIN_POLL_INTERVAL (50 * MICROSECOND)
#define MAX_POLL_INTERVAL MILLISECOND

/*
 * A driver's callback may come many milliseconds late, so the executor is asked to look again. It
 * reports all that has ended, and one poll at a time serves every event. Nobody waits for the
 * reply.
 */
static void poll_again(cl_event event)
{
    struct connection *connection = app.connection;
    int64_t time = now(), interval = (time - event->first_polled) / POLL_BACKOFF;
    interval = MAX(MIN(interval, MAX_POLL_INTERVAL), MIN_POLL_INTERVAL);
    if (connection->poll_tag || time - connection->polled_at < interval)
        return;
    connection->polled_at = time;
    connection->poll_tag = ++app.last_tag;
    struct message message = {OP_WATCH, connection->poll_tag, .watch = {event->object.id}};
    if (connection_send(connection, &message, SEND_NOW))
        connection->poll_tag = 0;
}

/* Only the first look costs a round trip. */
static void update_status(cl_event event)
{
    early_settle(event);
    if (!event->sent || event_has_ended(event))
        return;
    if (!event->first_polled)
        event->first_polled = now();
    if (event->watched) {
        poll_again(event);
        return;
    }
    struct request request = {0};
    event->watched = true;
    ask_for(&(struct message){OP_WATCH, .watch = {event->object.id}}, &request);
    if (request.value > CL_COMPLETE && !event_has_ended(event))
        event_set_status(event, (cl_int)MIN(request.value, (uint64_t)event->status));
}

static void refresh(cl_event event)
{
    update_status(event);
    if (event->queue && event_has_ended(event))
        coherence_pull();
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events)
{
    API_CALL();
    if (!count || !events)
        return CL_INVALID_VALUE;
    for (cl_uint i = 0; i < count; i++) {
        if (!object_is(events[i], KIND_EVENT))
            return CL_INVALID_EVENT;
        if (events[i]->context != events[0]->context)
            return CL_INVALID_CONTEXT;
    }
    /* A callback may release the app's reference. */
    bool are_early = true;
    for (cl_uint i = 0; i < count; i++) {
        object_ref(events[i]);
        are_early &= events[i]->is_early && events[i]->status >= 0;
    }
    cl_int status = are_early ? CL_SUCCESS : wait_for_events(count, events),
           late = take_late_error();
    for (cl_uint i = 0; i < count; i++) {
        cl_int later = events[i]->queue ? queue_publish(events[i]->queue) : CL_SUCCESS;
        late = late ? late : later;
        if (!events[i]->queue)
            await_callbacks(events[i]);
    }
    for (cl_uint i = 0; i < count; i++)
        object_unref(events[i]);
    return status ? status : late;
}

cl_event clCreateUserEvent(cl_context context, cl_int *errcode)
{
    API_CALL();
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    cl_event event = event_new(context, NULL, CL_COMMAND_USER);
    return object_hand_over(event, event ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY, errcode);
}

cl_int clSetUserEventStatus(cl_event event, cl_int status)
{
    API_CALL();
    if (!object_is(event, KIND_EVENT) || event->queue)
        return CL_INVALID_EVENT;
    if (status > CL_COMPLETE)
        return CL_INVALID_VALUE;
    if (event_has_ended(event))
        return CL_INVALID_OPERATION;
    bool has_callbacks = event->callbacks.first;
    event_end(event, status);
    release_held_commands();
    if (has_callbacks)
        await_callbacks(event);
    return CL_SUCCESS;
}

cl_int clRetainEvent(cl_event event)
{
    API_CALL();
    return object_retain(event, KIND_EVENT);
}

cl_int clReleaseEvent(cl_event event)
{
    API_CALL();
    return object_release(&call, event, KIND_EVENT);
}

cl_int clSetEventCallback(cl_event event, cl_int status,
                          void(CL_CALLBACK *notify)(cl_event, cl_int, void *), void *user_data)
{
    API_CALL();
    if (!object_is(event, KIND_EVENT))
        return CL_INVALID_EVENT;
    if (!notify || status < CL_COMPLETE || status > CL_SUBMITTED)
        return CL_INVALID_VALUE;
    struct callback *callback = callback_new(notify, event, user_data);
    if (!callback)
        return CL_OUT_OF_HOST_MEMORY;
    callback->status = status;
    event_add_callback(event, callback, &call);
    return CL_SUCCESS;
}

cl_int clGetEventInfo(cl_event event, cl_event_info param, size_t capacity, void *value,
                      size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(event, KIND_EVENT))
        return CL_INVALID_EVENT;
    switch (param) {
    case CL_EVENT_COMMAND_QUEUE:
        return info_value(info, cl_command_queue, event->queue);
    case CL_EVENT_CONTEXT:
        return info_value(info, cl_context, event->context);
    case CL_EVENT_COMMAND_TYPE:
        return info_value(info, cl_command_type, event->type);
    case CL_EVENT_REFERENCE_COUNT:
        return info_references(info, &event->object);
    case CL_EVENT_COMMAND_EXECUTION_STATUS:
        refresh(event);
        call.caller->has_result = true;
        return info_value(info, cl_int, event->status);
    default:
        return CL_INVALID_VALUE;
    }
}

cl_int clGetEventProfilingInfo(cl_event event, cl_profiling_info param, size_t capacity,
                               void *value, size_t *size)
{
    API_CALL();
    if (!object_is(event, KIND_EVENT))
        return CL_INVALID_EVENT;
    if (!event->queue || !(event->queue->flags & CL_QUEUE_PROFILING_ENABLE))
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    refresh(event);
    if (!event->has_times)
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    if (param < CL_PROFILING_COMMAND_QUEUED || param > CL_PROFILING_COMMAND_COMPLETE)
        return CL_INVALID_VALUE;
    return info_value(((struct info){capacity, value, size}), cl_ulong,
                      event->times[param - CL_PROFILING_COMMAND_QUEUED]);
}
