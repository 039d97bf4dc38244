#include "shim/queue/event.h"

#include "shim/core/trace.h"
#include "shim/queue/callback.h"
#include "shim/queue/clock.h"
#include "shim/queue/coherence.h"
#include "shim/queue/command.h"
#include "shim/queue/early.h"
#include "shim/queue/hold.h"
#include "shim/queue/reads.h"
#include "shim/remote/connection.h"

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
void event_set_status(cl_event event, cl_int status)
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

void event_add_callback(cl_event event, struct callback *callback, struct call *call)
{
    early_settle(event);
    callback->handle = event;
    callback->of_event = true;
    if (event->status > callback->status) {
        list_append(&event->callbacks, &callback->node);
        event_watch(event);
        return;
    }
    if (event->status < 0)
        callback->status = event->status;
    object_ref(event);
    list_append(&call->callbacks, &callback->node);
    coherence_pull();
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
    app.upsets += status < 0;
    if (app.early == event)
        app.early = NULL;
    event_set_status(event, status);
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
