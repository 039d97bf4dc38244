#include "shim/migration/restore_point.h"

#include "shim/core/call.h"
#include "shim/core/trace.h"
#include "shim/migration/quiesce.h"
#include "shim/remote/connection.h"
#include "shim/remote/journal.h"

/* How soon a wait for long kernels notices a move. */
#define STEP SECOND
#define FREEZE_TIMEOUT (10 * SECOND)

static bool quiesce_in_steps(int64_t deadline)
{
    for (;;) {
        int64_t soon = now() + STEP, step = MIN(deadline, soon);
        if (quiesce(step))
            return true;
        if (now() < step || !gate_is_closed())
            return false;
    }
}

/* The executor takes messages in order, so the app need not wait for this one's reply. */
static enum refusal freeze(uint64_t number, struct buffer *reply)
{
    AUTO_BUFFER(frozen);
    struct message message = {.op = OP_FREEZE};
    struct request request = {.deadline = now() + FREEZE_TIMEOUT, .text = &frozen};
    struct marked_fields marked = {number, app.last_id};
    connection_post(app.connection, &message, &request);
    gate_open();
    if (connection_await(app.connection, &request) || !marked.number)
        return REFUSAL_FAILED;
    marked.version = request.value;
    marked.frozen = buffer_bytes(&frozen);
    packet_encode(reply, &(struct message){OP_MARKED, .marked = marked}, NULL);
    return REFUSAL_NONE;
}

static uint64_t mark(const struct mark_fields *fields, bool is_movers)
{
    return is_movers ? journal_mark_move(fields->journal_folder, fields->journal_limit)
                     : journal_mark();
}

enum refusal restore_point_mark(const struct mark_fields *fields, bool is_movers,
                                struct buffer *reply)
{
    if (app.moving != is_movers || app.marking || gate_is_closed() ||
        !bytes_equal(fields->location_note, buffer_bytes(&app.location_note)))
        return REFUSAL_MOVING;
    if ((!app.journal_folder && !is_movers) || !app.connection || app.connection->direct ||
        !app.connection->freezes || app.connection->lost)
        return REFUSAL_FAILED;
    if (app.building)
        return REFUSAL_BUILDING;
    int64_t began = now();
    app.marking = true;
    app.closed_until = began + (int64_t)MIN(fields->deadline_ms, INT32_MAX) * MILLISECOND;
    bool is_quiet = quiesce_in_steps(app.closed_until);
    trace_move("restore point", began, now());
    app.marking = false;
    if (!is_quiet)
        gate_open();
    enum refusal refusal = is_quiet ? freeze(mark(fields, is_movers), reply) : REFUSAL_DEADLINE;
    send_deferred();
    return refusal;
}

void restore_point_give_way(void)
{
    if (app.marking)
        gate_open();
    while (app.marking)
        await_change(NEVER);
}

void restore_point_check_worker(void)
{
    if (app.journal_folder && app.connection && !app.connection->freezes)
        journal_drop("its host's Crane is too old for that. Upgrade Crane there");
}

void restore_point_describe(struct state_fields *state)
{
    if (!app.journal_folder || !journal_protects())
        return;
    state->restore_point = app.journal->restore_point.number;
    state->restore_point_age_ns = (uint64_t)(now() - app.journal->restore_point.time);
    state->journal_size = app.journal->packets.end - app.journal->packets.start;
    state->journal_load = journal_load();
}
