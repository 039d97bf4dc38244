#include "shim/queue/command.h"

#include "crane/wire/chunk_hash.h"
#include "shim/core/trace.h"
#include "shim/queue/coherence.h"
#include "shim/queue/early.h"
#include "shim/queue/hold.h"
#include "shim/queue/operand.h"
#include "shim/queue/reads.h"
#include "shim/queue/segment.h"
#include "shim/queue/variables.h"
#include "shim/remote/connection.h"
#include "shim/remote/journal.h"
#include "shim/remote/validation.h"

/* From here on a transfer gains more from saving a copy than it loses by a round trip. */
#define EAGER_SIZE (2 * PIECE_SIZE)
/* The most that one transfer has the worker stage. A larger one waits for its turn instead. */
#define MAX_STAGED_SIZE ((size_t)128 << 20)

/* A worker does this for itself. Here the lock is dropped, so the app can be moved meanwhile. */
static void yield_to_urgent_apps(cl_command_type type)
{
    bool keeps_busy = type == CL_COMMAND_NDRANGE_KERNEL || type == CL_COMMAND_TASK ||
                      type == CL_COMMAND_COPY_BUFFER || type == CL_COMMAND_FILL_BUFFER;
    for (int64_t until; keeps_busy && app.connection && app.connection->direct && !app.moving &&
                        (until = app.connection->api->admit(app.connection->client.executor)) &&
                        !call_is_nested();)
        call_idle(until);
}

cl_int command_begin(struct command *command, cl_command_queue queue, cl_command_type type,
                     cl_uint wait_count, const cl_event *waits, cl_event *event_out)
{
    *command = (struct command){
        .queue = queue,
        .type = type,
        .wait_count = wait_count,
        .waits = waits,
        .event_out = event_out,
    };
    yield_to_urgent_apps(type);
    if (!object_is(queue, KIND_QUEUE))
        return CL_INVALID_COMMAND_QUEUE;
    /* This drops the lock, so it comes before the command borrows a kernel's arguments. */
    await_segments(queue);
    if (!wait_count != !waits)
        return CL_INVALID_EVENT_WAIT_LIST;
    for (cl_uint i = 0; i < wait_count; i++) {
        if (!object_is(waits[i], KIND_EVENT))
            return CL_INVALID_EVENT_WAIT_LIST;
        if (waits[i]->context != queue->context)
            return CL_INVALID_CONTEXT;
        queue->waits_elsewhere |= waits[i]->queue != queue;
    }
    return CL_SUCCESS;
}

static void mark_tried(void *unused, void *object)
{
    (void)unused;
    if (object && ((struct object *)object)->kind == KIND_MEMORY)
        ((cl_mem)object)->root->untried = false;
}

static bool is_transfer(const struct command *command)
{
    return command->message.op == OP_READ || command->message.op == OP_WRITE;
}

/* A write's bytes are taken when it is sent, and reads land in order only within one queue. */
static void wait_for_earlier_reads(const struct command *command)
{
    bool ordered = command->message.op == OP_READ && queue_in_order(command->queue);
    for (cl_event read; (read = reads_find(&command->host, ordered ? command->queue : NULL));) {
        if (wait_for_events(1, &read) && !app.connection->direct &&
            app.connection->channel->broken && !journal_protects())
            return;
    }
}

/* An app can enqueue transfers much faster than a busy device gets to them. */
static void limit_staging(cl_command_queue queue, size_t size)
{
    if (queue->staged + size > 2 * MAX_STAGED_SIZE)
        queue_finish(queue, NEVER);
    queue->staged = size + (queue_is_idle(queue) ? 0 : queue->staged);
}

static bool can_start_now(const struct command *command)
{
    for (cl_uint i = 0; i < command->wait_count; i++) {
        if (!event_has_ended(command->waits[i]))
            return false;
    }
    return queue_is_idle(command->queue);
}

void command_await_turn(const struct command *command)
{
    wait_for_events(command->wait_count, command->waits);
    if (queue_in_order(command->queue))
        queue_finish(command->queue, NEVER);
}

/* Whatever must be waited for before a transfer is sent. Other threads may get in meanwhile. */
static void prepare_transfer(struct command *command)
{
    struct read_fields *box = &command->message.read;
    size_t size = host_box_size(&command->host);
    if (connection_passes_pointers(app.connection)) {
        box->host = command->host.start;
        box->host_pitch[0] = command->host.row_pitch;
        box->host_pitch[1] = command->host.slice_pitch;
        box->eager = app.eager && command->blocking && size < EAGER_SIZE && can_start_now(command);
        return;
    }
    box->eager = false;
    if (command->message.op == OP_WRITE && !app.connection->direct)
        connection_await_room(app.connection, size);
    wait_for_earlier_reads(command);
    limit_staging(command->queue, size);
    if (!app.eager || size < EAGER_SIZE)
        return;
    if ((command->blocking || size > MAX_STAGED_SIZE) && queue_in_order(command->queue))
        command_await_turn(command);
    box->eager = can_start_now(command);
}

/* The pieces follow one another with the lock held, so no other command comes between them. */
cl_int send_write(struct message *message, const struct host_box *host, struct request *validation)
{
    size_t size = message->write.host ? 0 : host_box_size(host);
    bool packs = size && host_box_has_gaps(host);
    AUTO_FREE char *scratch = packs ? malloc(MIN(size, PIECE_SIZE)) : NULL;
    if (packs && !scratch)
        return CL_OUT_OF_HOST_MEMORY;

    cl_int status = CL_SUCCESS;
    if (size)
        message->write.bytes = host_box_load(host, 0, MIN(size, PIECE_SIZE), scratch);
    if (validation)
        connection_post(app.connection, message, validation);
    else
        status = stream(message);
    for (size_t offset = PIECE_SIZE; offset < size && !status; offset += PIECE_SIZE) {
        struct bytes piece = host_box_load(host, offset, MIN(size - offset, PIECE_SIZE), scratch);
        status = connection_send(app.connection,
                                 &(struct message){OP_WRITE_MORE, .write_more = {piece}}, SEND_NOW);
    }
    message->write.bytes = (struct bytes){0};
    return validation ? connection_await(app.connection, validation) : status;
}

/* A replay must give the same bytes as were hashed for the journal. */
static void list_known_chunks(struct command *command, struct buffer *known)
{
    if (app.journal || reads_find(&command->host, NULL))
        return;
    buffer_add_word(known, app.hash_seed);
    for (size_t at = 0; at + CHUNK_SIZE <= command->host.row_size; at += CHUNK_SIZE) {
        XXH128_hash_t hash = chunk_hash(app.hash_seed, command->host.start + at);
        buffer_add_word(known, hash.low64);
        buffer_add_word(known, hash.high64);
    }
}

static cl_int transmit(struct command *command, bool asks, bool is_awaited)
{
    struct message *message = &command->message;
    if (message->op == OP_WRITE)
        return send_write(message, &command->host, asks ? &(struct request){0} : NULL);
    if (asks)
        return ask(message);
    /* The wait that follows wakes the executor for both. */
    return is_awaited && !app.connection->direct
               ? connection_send(app.connection, message, SEND_HELD)
               : stream(message);
}

cl_int command_send(struct command *command, cl_event event, bool may_ask)
{
    struct message *message = &command->message;
    AUTO_BUFFER(waits);
    AUTO_BUFFER(known);
    if (is_transfer(command)) {
        do
            prepare_transfer(command);
        while (may_ask && !command->is_segment && await_segments(command->queue));
    }
    for (cl_uint i = 0; i < command->wait_count; i++) {
        cl_event awaited = command->waits[i];
        if (awaited->status < 0) {
            if (event)
                event_end(event, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
            return CL_SUCCESS;
        }
        if (!event_has_ended(awaited))
            buffer_add_word(&waits, awaited->object.id);
    }
    if (app.variables.first && message->op == OP_LAUNCH && !command->is_own)
        variables_before_launch(command, &waits);
    if (app.coherent.first)
        coherence_note_sending(command, &waits);
    early_follow(command, &waits);
    if (command->skips_known) {
        list_known_chunks(command, &known);
        message->read.known = known.failed ? (struct bytes){0} : buffer_bytes(&known);
    }
    if (event)
        event->follows_all = command_follows_all(command);
    if (waits.failed || (event && !event_sending(event)))
        return CL_OUT_OF_HOST_MEMORY;
    message->queue = command->queue->object.id;
    message->event = event ? event->object.id : 0;
    message->waits = buffer_bytes(&waits);
    bool asks =
        may_ask && (command->suspect || command->tries_memory || !is_validated(command->signature));
    if (may_ask && !asks)
        early_consider(command, event);
    /* Once more, since a map may have overtaken it while it waited. */
    if (app.counts_writes)
        note_writes(message);
    command->queue->sent++;
    app.pace.commands++;
    app.pace.credit -= CATCH_UP_RATIO;

    cl_int status = transmit(command, asks, command->blocking && !(event && event->is_early));
    if (asks && !status && (!command->suspect || command->signature_decides))
        note_validated(command->signature);
    if (command->tries_memory && !status)
        visit_operands(message, mark_tried, NULL);
    if (status && event && !event_has_ended(event))
        event_end(event, status);
    return status;
}

static const char *label_of(const struct command *command)
{
    static const char *const labels[OP_LIMIT] = {
        [OP_READ] = "read", [OP_WRITE] = "write", [OP_COPY] = "copy", [OP_FILL] = "fill"};
    return command->label ? command->label : labels[command->message.op];
}

cl_event command_new_event(const struct command *command)
{
    cl_event event = event_new(command->queue->context, command->queue, command->type);
    if (!event)
        return NULL;
    if (command->message.op == OP_READ)
        event->target = command->host;
    if (command->keeps && is_transfer(command))
        event->keeps = object_ref(command->keeps);
    if (tracing() && label_of(command))
        event->label = strdup(label_of(command));
    return event;
}

cl_int command_dispatch(struct command *command, cl_event event, bool may_ask)
{
    cl_int status = app.coherent.first && !command->is_own ? coherence_push(command) : CL_SUCCESS;
    if (!status)
        status = is_transfer(command) && !command->suspect && needs_segments(&command->host)
                     ? send_in_segments(command, event, may_ask)
                     : command_send(command, event, may_ask);
    if (app.is_cohering)
        coherence_end(command);
    return status;
}

cl_event command_send_own(struct command *command)
{
    command->is_own = true;
    command->type = CL_COMMAND_MARKER;
    cl_event event = app.lost ? NULL : command_new_event(command);
    if (event && !command_dispatch(command, event, false))
        return event;
    object_unref(event);
    return NULL;
}

void follow_event(uint64_t id, struct buffer *waits)
{
    if (map_get(&app.unreported, id))
        buffer_add_word(waits, id);
}

cl_int command_submit(struct command *command)
{
    bool held = command_must_be_held(command);
    if (command->suspect && (held || app.pooled))
        return command->suspect;
    if (app.lost)
        return CL_OUT_OF_RESOURCES;

    if (app.counts_writes)
        note_writes(&command->message);

    cl_event event = NULL;
    if (command->event_out || command->blocking || held || command->message.op == OP_READ ||
        (command->keeps && is_transfer(command)) || tracing()) {
        event = command_new_event(command);
        if (!event)
            return CL_OUT_OF_HOST_MEMORY;
    }
    cl_int status = held ? hold_command(command, event) : command_dispatch(command, event, true);
    if (!status && event && command->blocking) {
        status = event->is_early && event->status >= 0 ? CL_SUCCESS : wait_for_events(1, &event);
        cl_int late = queue_publish(event->queue);
        status = late ? late : status;
    }
    app.upsets += status != CL_SUCCESS;
    if (!status && command->event_out)
        *command->event_out = object_hand_over(event, CL_SUCCESS, NULL);
    else
        object_unref(event);
    return status;
}

cl_int command_submit_empty(struct command *command)
{
    command->message = (struct message){.op = OP_MARKER};
    command->signature = OP_MARKER;
    return command_submit(command);
}

void queue_outlast(cl_command_queue queue, struct object *object)
{
    cl_event event = app.connection ? event_new(queue->context, queue, CL_COMMAND_MARKER) : NULL;
    if (!event)
        return;
    event->keeps = object ? object_ref(object) : NULL;
    list_append(&app.outlasting, &event->node);
}

void send_outlasting_markers(void)
{
    for (cl_event event; (event = list_first(&app.outlasting, struct _cl_event));) {
        list_remove(&app.outlasting, &event->node);
        struct command command = {.message.op = OP_MARKER, .queue = event->queue};
        if (app.connection && !app.lost && !queue_is_idle(event->queue) &&
            !command_send(&command, event, false))
            event_watch(event);
        object_unref(event);
    }
}
