#include "shim/queue/event.h"

#include "shim/core/trace.h"
#include "shim/queue/callback.h"
#include "shim/queue/clock.h"
#include "shim/queue/command.h"
#include "shim/queue/reads.h"
#include "shim/remote/connection.h"

/* An app that spins on an event has the driver asked after an eighth of its wait, within these. */
#define POLL_BACKOFF 8
#define MIN_POLL_INTERVAL (50 * MICROSECOND)
#define MAX_POLL_INTERVAL MILLISECOND

enum {
    TIME_QUEUED,
    TIME_SUBMIT,
    TIME_START,
    TIME_END
};

static void destroy_event(struct object *object)
{
    cl_event event = (cl_event)object;
    if (event->failed_remotely)
        buffer_add_word(&app.released, object->id);
    list_for_each_safe (struct callback, callback, &event->callbacks)
        free(callback);
    buffer_free(&event->dependants);
    object_unref(event->keeps);
    object_unref(event->first_segment);
    free(event->label);
}

cl_event event_new(cl_context context, cl_command_queue queue, cl_command_type type)
{
    cl_event event =
        object_new(KIND_EVENT, sizeof(*event), queue ? (void *)queue : context, destroy_event);
    if (event) {
        event->context = context;
        event->queue = queue;
        event->type = type;
        event->status = queue ? CL_QUEUED : CL_SUBMITTED;
    }
    return event;
}

/* A callback is told the status that it asked for, unless the command failed. */
static void set_status(cl_event event, cl_int status)
{
    event->status = status;
    list_for_each_safe (struct callback, callback, &event->callbacks) {
        if (status > callback->status)
            continue;
        if (status < 0)
            callback->status = status;
        list_remove(&event->callbacks, &callback->node);
        object_ref(event);
        callback->source = event->queue ? (void *)event->queue : event;
        callback_schedule(callback);
    }
}

bool event_sending(cl_event event)
{
    if (!map_put(&app.unreported, event->object.id, event))
        return false;
    /* Given a pointer, the driver fills the memory itself, in its own order. */
    event->is_landing =
        host_box_size(&event->target) && !connection_passes_pointers(app.connection);
    if (event->is_landing && !reads_add(event)) {
        map_remove(&app.unreported, event->object.id);
        return false;
    }
    object_ref(event);
    event->sent = true;
    unblock_dependants(event);
    event->position = event->queue->sent + 1;
    if (tracing())
        event->sent_at = now();
    return true;
}

void event_end(cl_event event, cl_int status)
{
    set_status(event, status);
    unblock_dependants(event);
    struct object *kept = event->keeps;
    event->keeps = NULL;
    object_unref(kept);
    announce_change();
    if (!event->sent)
        return;
    map_remove(&app.unreported, event->object.id);
    if (event->is_landing)
        reads_remove(event);
    object_unref(event);
}

static void take_times(cl_event event, struct bytes times)
{
    memcpy(event->times, times.data, sizeof(event->times));
    event->has_times = true;
    clock_translate(event->queue->device, event->times, PROFILING_TIMES);
    if (!tracing() || !event->label)
        return;
    /* The driver took it no sooner than it was sent, and finished it no later than now. */
    int64_t wait = (int64_t)(event->times[TIME_START] - event->times[TIME_QUEUED]);
    int64_t length = (int64_t)(event->times[TIME_END] - event->times[TIME_START]);
    int64_t start = MIN(event->sent_at + wait, now() - length);
    trace_command(event->label, event->queue->object.id, start, start + length);
}

void event_reported(cl_event event, cl_int status, struct bytes times)
{
    cl_command_queue queue = event->queue;
    if (times.size == sizeof(event->times))
        take_times(event, times);
    if (event->has_times && event->first_segment && event->first_segment->has_times)
        memcpy(event->times, event->first_segment->times, TIME_END * sizeof(*event->times));
    /* A command that failed may never have joined the queue, and says nothing of those before. */
    if (!status && (queue_in_order(queue) || event->follows_all))
        queue->finished = MAX(queue->finished, event->position);
    event->failed_remotely = status;
    event_end(event, status);
}

void fail_unreported_events(cl_int status)
{
    while (app.unreported.count) {
        cl_event event;
        for (size_t cursor = 0; (event = map_next(&app.unreported, &cursor));)
            event_end(event, status);
    }
}

void event_watch(cl_event event)
{
    if (event->watched || !event->sent || event_has_ended(event))
        return;
    event->watched = true;
    stream(&(struct message){OP_WATCH, .watch = {event->object.id}});
}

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
    connection->poll_tag = ++connection->last_tag;
    struct message message = {OP_WATCH, connection->poll_tag, .watch = {event->object.id}};
    if (connection_send(connection, &message, SEND_NOW))
        connection->poll_tag = 0;
}

/* Only the first look costs a round trip. */
static void refresh(cl_event event)
{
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
        set_status(event, (cl_int)MIN(request.value, (uint64_t)event->status));
}

static cl_int wait_for_sent(cl_uint count, const cl_event *events)
{
    uint64_t one;
    AUTO_BUFFER(many);
    struct bytes ids = {0};
    for (cl_uint i = 0; i < count; i++) {
        if (event_has_ended(events[i]))
            continue;
        one = events[i]->object.id;
        if (count > 1)
            buffer_add_word(&many, one);
        ids = count > 1 ? buffer_bytes(&many) : BYTES_OF(one);
    }
    if (many.failed)
        return CL_OUT_OF_HOST_MEMORY;
    return ids.size ? ask(&(struct message){OP_WAIT, .wait = {ids}}) : CL_SUCCESS;
}

cl_int wait_for_events(cl_uint count, const cl_event *events)
{
    for (cl_uint i = 0; i < count; i++)
        object_ref(events[i]);
    for (cl_uint i = 0; i < count; i++) {
        while (event_is_withheld(events[i]) && !app.lost)
            callback_idle(NEVER);
    }
    cl_int status = wait_for_sent(count, events);
    for (cl_uint i = 0; i < count; i++) {
        if (!status && events[i]->status < 0)
            status = CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
        object_unref(events[i]);
    }
    return status;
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
    for (cl_uint i = 0; i < count; i++)
        object_ref(events[i]);
    cl_int status = wait_for_events(count, events), late = take_late_error();
    for (cl_uint i = 0; i < count; i++) {
        if (events[i]->queue)
            queue_await_callbacks(events[i]->queue);
        else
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
    callback->of_event = true;
    callback->status = status;
    if (event->status <= status) {
        callback->status = event->status < 0 ? event->status : status;
        object_ref(event);
        list_append(&call.callbacks, &callback->node);
    } else {
        list_append(&event->callbacks, &callback->node);
        event_watch(event);
    }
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
