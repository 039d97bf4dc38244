#include "shim/queue/segment.h"

#include "shim/core/call.h"
#include "shim/remote/connection.h"

/* A segment should take this long, or so many round trips that the one between two costs little. */
#define SEGMENT_TIME (100 * MILLISECOND)
#define SEGMENT_ROUND_TRIPS 8
#define MAX_GROWTH 8

#define SIZE_STEP ((size_t)1 << 20)
#define FIRST_NETWORK_SIZE (4 * SIZE_STEP)
#define FIRST_LOCAL_SIZE (256 * SIZE_STEP)

static size_t segment_size(const struct connection *connection)
{
    if (connection->segment_size)
        return connection->segment_size;
    return connection_is_remote(connection) ? FIRST_NETWORK_SIZE : FIRST_LOCAL_SIZE;
}

/* A signal handler's call may have interrupted the very thread that it would wait for. */
bool needs_segments(const struct host_box *host)
{
    return !connection_passes_pointers(app.connection) &&
           host_box_size(host) > 2 * segment_size(app.connection) && !call_is_nested();
}

bool await_segments(cl_command_queue queue)
{
    if (!queue->segmenting || call_is_nested())
        return false;
    while (queue->segmenting)
        call_idle(NEVER);
    return true;
}

/* Returns once all that has been sent has arrived. */
static cl_int round_trip(void)
{
    return ask(&(struct message){.op = OP_WAIT});
}

static int64_t start_timing(void)
{
    connection_round_trip();
    return now();
}

/* Sizes the next segment by this one. A move may happen before it. */
static void end_segment(const struct host_box *host, int64_t began)
{
    int64_t wanted = MAX(SEGMENT_TIME, SEGMENT_ROUND_TRIPS * app.connection->round_trip);
    double factor = MIN((double)wanted / (double)(now() - began + 1), MAX_GROWTH);
    size_t size = (size_t)(factor * (double)host_box_size(host));
    app.connection->segment_size = MAX(size / SIZE_STEP, 1) * SIZE_STEP;
    call_idle(0);
}

/* Of two copies of a transfer, leaves the front in the first and the rest in the second. */
static void cut(struct read_fields *box, struct host_box *host, struct read_fields *rest,
                struct host_box *rest_host)
{
    size_t axis = box->region[2] > 1 ? 2 : box->region[1] > 1;
    size_t unit = host_box_size(host) / box->region[axis];
    size_t count = MAX(segment_size(app.connection) / unit, 1);

    box->region[axis] = count;
    rest->region[axis] -= count;
    rest->origin[axis] += count;
    if (axis == 2) {
        host->slices = count;
        rest_host->slices -= count;
        rest_host->start += count * host->slice_pitch;
    } else if (axis == 1) {
        host->rows = count;
        rest_host->rows -= count;
        rest_host->start += count * host->row_pitch;
    } else {
        host->row_size = count * unit;
        rest_host->row_size -= count * unit;
        rest_host->start += count * unit;
    }
}

/* Gives `done` a reference if it sends one. A write that does not block waits only to arrive. */
static cl_int send_segment(struct command *rest, cl_event *done, bool may_ask)
{
    struct command segment = *rest;
    segment.blocking |= segment.message.op == OP_READ;
    /* The time that it waits for its turn says nothing of the connection. */
    if (segment.blocking)
        command_await_turn(&segment);
    int64_t began = start_timing();
    /* Another thread may have found the connection to be faster meanwhile. */
    if (!needs_segments(&rest->host))
        return CL_SUCCESS;

    cut(&segment.message.read, &segment.host, &rest->message.read, &rest->host);
    cl_event event = command_new_event(&segment);
    cl_int status = event ? command_send(&segment, event, may_ask) : CL_OUT_OF_HOST_MEMORY;
    if (status) {
        object_unref(event);
        return status;
    }
    if (segment.blocking || segment.message.read.eager)
        wait_for_events(1, &event);
    else
        round_trip();
    *done = event;
    if (event->status >= 0)
        end_segment(&segment.host, began);
    return CL_SUCCESS;
}

/* Each waits for the one before, which keeps them in order and passes on a failure. */
cl_int send_in_segments(const struct command *command, cl_event event, bool may_ask)
{
    struct command rest = *command;
    struct object *memory = object_ref(map_get(&app.by_id, command->message.read.memory));
    cl_command_queue queue = object_ref(command->queue);
    cl_event previous = NULL;
    cl_int status = CL_SUCCESS;

    queue->segmenting++;
    rest.is_segment = true;
    while (!status && needs_segments(&rest.host) && !(previous && previous->status < 0)) {
        cl_event done = NULL;
        status = send_segment(&rest, &done, may_ask);
        if (!done)
            continue;
        if (event && !previous)
            event->first_segment = object_ref(done);
        object_unref(previous);
        previous = done;
        rest.wait_count = 1;
        rest.waits = &previous;
    }
    if (event && event->target.start)
        event->target = rest.host;
    if (!status)
        status = command_send(&rest, event, may_ask);
    queue->segmenting--;
    announce_change();
    object_unref(previous);
    object_unref(memory);
    object_unref(queue);
    return status;
}

cl_int initialise_in_segments(struct message *message, struct host_box host)
{
    while (needs_segments(&host)) {
        struct message segment = *message;
        struct host_box part = host;
        cut(&segment.read, &part, &message->read, &host);
        int64_t began = start_timing();
        cl_int status = send_write(&segment, &part, &(struct request){0});
        if (status)
            return status;
        end_segment(&part, began);
    }
    if (connection_passes_pointers(app.connection)) {
        message->write.host = host.start;
        message->write.host_pitch[0] = host.row_pitch;
        message->write.host_pitch[1] = host.slice_pitch;
    }
    return send_write(message, &host, &(struct request){0});
}
