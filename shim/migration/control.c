#include "shim/migration/control.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "crane/wire/transport/local.h"
#include "shim/cl/build.h"
#include "shim/cl/mapping.h"
#include "shim/cl/program.h"
#include "shim/core/call.h"
#include "shim/core/trace.h"
#include "shim/migration/detach.h"
#include "shim/migration/follow.h"
#include "shim/migration/quiesce.h"
#include "shim/migration/replay.h"
#include "shim/migration/restore_point.h"
#include "shim/queue/clock.h"
#include "shim/queue/pace.h"
#include "shim/remote/connection.h"
#include "shim/remote/journal.h"
#include "shim/remote/receive.h"
#include "shim/remote/silence.h"
#include "shim/remote/supervisor.h"

#define LEASE (3 * SECOND)
#define LOAN_INTERVAL (10 * MILLISECOND)
#define CONNECT_TIMEOUT (10 * SECOND)

struct controller {
    int socket;
    int shortage; /* the errno that left it without a thread, so that it can only ask for the status
                   */
    struct buffer out; /* written once the lock is dropped */
    struct buffer text;
    uint64_t value;

    bool moves;
    int64_t paused_at;
    int64_t pause_limit; /* no renewal keeps the gate closed beyond this time */
    /* The destination. It has no connection if it is a file. */
    bool has_destination, committing, adopted;
    struct connection *connection;
    struct buffer note;
    struct follower *follower;

    char *wake; /* set if the app is to detach once this controller has gone */
};

static enum state current_state(void)
{
    if (app.lost)
        return STATE_LOST;
    if (app.recovering)
        return app.waiting && !app.moving ? STATE_WAITING : STATE_RECOVERING;
    if (!app.connection)
        return STATE_SUSPENDED;
    if (app.connection->unreachable)
        return STATE_UNREACHABLE;
    return !app.moving                        ? STATE_RUNNING
           : gate_is_closed() && !app.marking ? STATE_PAUSED
                                              : STATE_MOVING;
}

static void list_answers(struct buffer *packets, uint64_t tag)
{
    struct message answer = {.op = OP_ANSWER, .tag = tag};
    for (size_t i = 0;
         answers_next(&app.capabilities, &i, &answer.answer.key, &answer.answer.value);)
        packet_encode(packets, &answer, NULL);
}

static enum refusal on_status(struct controller *controller, const struct message *message)
{
    controller->value = WIRE_VERSION;
    if (message->status.version != WIRE_VERSION)
        return REFUSAL_VERSION;
    struct state_fields state = {
        .pid = getpid(),
        .state = current_state(),
        .device_bytes = app.device_bytes,
        .devices = app.device_count,
        .can_follow = true,
        .used_devices = app.used_devices,
        .app_note = buffer_bytes(&app.note),
        .location_note = buffer_bytes(&app.location_note),
        .device = app.connection ? buffer_bytes(&app.connection->device_name) : (struct bytes){0},
    };
    restore_point_describe(&state);
    if (message->status.builds || message->status.answers)
        list_answers(&controller->out, message->tag);
    if (message->status.builds)
        list_builds(&controller->out);
    packet_encode(&controller->text, &(struct message){OP_STATE, .state = state}, NULL);
    return REFUSAL_NONE;
}

/* Answers with the devices as the app sees them. */
static enum refusal on_begin_move(struct controller *controller, const struct message *message)
{
    if (app.moving || app.lost)
        return app.lost ? REFUSAL_LOST : REFUSAL_MOVING;
    if (controller->shortage) {
        buffer_printf(&controller->text, "in the app, %s", explain_error(controller->shortage));
        return REFUSAL_FAILED;
    }
    app.moving = controller->moves = true;
    app.stalls = (struct stalls){now()};
    restore_point_give_way();
    list_answers(&controller->out, message->tag);
    return REFUSAL_NONE;
}

/* Sends the records that are newer than a serial number, and replies with the ids of them all. */
static enum refusal on_records(struct controller *controller, const struct message *message)
{
    list_for_each (struct record, record, &app.records) {
        if (record->retired && !message->records.retired)
            continue;
        buffer_add_word(&controller->text, record->id);
        if (record->serial > message->records.after)
            buffer_add(&controller->out, (struct bytes){record->packet, record->size});
    }
    controller->value = app.last_serial;
    return REFUSAL_NONE;
}

static enum refusal on_search_host(struct controller *controller, const struct message *message)
{
    (void)message;
    controller->value = host_holds_address();
    return REFUSAL_NONE;
}

static enum refusal on_recency(struct controller *controller, const struct message *message)
{
    (void)message;
    list_for_each (struct record, record, &app.records) {
        if (!record->used)
            continue;
        buffer_add_word(&controller->text, record->id);
        buffer_add_word(&controller->text, record->used);
    }
    return REFUSAL_NONE;
}

static enum refusal on_pace(struct controller *controller, const struct message *message)
{
    (void)controller;
    app.pace = (struct pace){
        .shallow = message->pace.shallow,
        .hold_builds = message->pace.hold_builds,
        .throttle = (unsigned)MIN(message->pace.throttle, 99),
        .window = MAX(app.pace.window, 1),
        .since = now(),
    };
    announce_change();
    return REFUSAL_NONE;
}

static void stop_following(struct controller *controller)
{
    follower_free(controller->follower);
    controller->follower = NULL;
    journal_end_move();
}

static void drop_destination(struct controller *controller)
{
    stop_following(controller);
    if (controller->committing)
        supervisor_report_move(buffer_bytes(&controller->note));
    if (controller->connection)
        connection_close(controller->connection);
    controller->connection = NULL;
    controller->has_destination = controller->committing = controller->adopted = false;
    buffer_free(&controller->note);
}

/* Done ahead of the pause, which then has no handshake in it. */
static enum refusal on_connect(struct controller *controller, const struct message *message)
{
    drop_destination(controller);
    if (message->connect.route != ROUTE_NONE) {
        controller->connection =
            connection_open(&message->connect, now() + CONNECT_TIMEOUT, &controller->text);
        if (!controller->connection)
            return REFUSAL_FAILED;
    }
    buffer_add(&controller->note, message->connect.note);
    controller->has_destination = true;
    return REFUSAL_NONE;
}

static enum refusal on_unpause(struct controller *controller, const struct message *message)
{
    (void)message;
    if (controller->paused_at) {
        int64_t time = now();
        app.stalls.held += MIN(time, controller->pause_limit) - controller->paused_at;
        trace_move("pause", controller->paused_at, MIN(time, controller->pause_limit));
        gate_open();
        send_deferred();
    }
    controller->paused_at = 0;
    return REFUSAL_NONE;
}

/* A migrator that waits for a reply sends nothing but renewals. */
static bool take_renewals(struct controller *controller)
{
    AUTO_BUFFER(storage);
    struct message renewal;
    bool renewed = false;
    while (socket_is_ready(controller->socket, POLLIN)) {
        if (!socket_receive(controller->socket, &storage, &renewal))
            return false;
        renewed = true;
    }
    return renewed;
}

static void renew_lease(int64_t limit)
{
    int64_t until = now() + LEASE;
    app.closed_until = MIN(until, limit);
}

/* Kernels may run for longer than the lease, so this waits in steps. */
static bool quiesce_under_lease(struct controller *controller, int64_t deadline)
{
    renew_lease(deadline);
    for (;;) {
        int64_t soon = now() + LEASE / 3, step = MIN(app.closed_until, soon);
        if (quiesce(step))
            return true;
        if (now() < step || !gate_is_closed())
            return false;
        if (take_renewals(controller))
            renew_lease(deadline);
    }
}

static enum refusal on_pause(struct controller *controller, const struct message *message)
{
    if (app.building)
        return REFUSAL_BUILDING;
    controller->paused_at = now();
    controller->value = ++app.pause;
    uint64_t limit = message->pause.limit_ns;
    controller->pause_limit =
        limit && limit < NEVER / 2 ? controller->paused_at + (int64_t)limit : NEVER;
    int64_t patience = (int64_t)MIN(message->pause.deadline_ms, INT32_MAX) * MILLISECOND;
    int64_t deadline = MIN(controller->paused_at + patience, controller->pause_limit);
    if (!quiesce_under_lease(controller, deadline)) {
        on_unpause(controller, message);
        return app.lost ? REFUSAL_LOST : app.recovering ? REFUSAL_RECOVERING : REFUSAL_DEADLINE;
    }
    renew_lease(controller->pause_limit);
    return REFUSAL_NONE;
}

/* This is the commit point. The source takes the destination's place, to be dropped. */
static void switch_to_destination(struct controller *controller)
{
    struct connection *source = app.connection;
    struct buffer source_note = app.location_note;
    app.connection = controller->connection;
    app.location_note = controller->note;
    controller->connection = source;
    controller->note = source_note;
    app.lost = app.recovering = app.waiting = false;
    app.pace = (struct pace){0};
    app.stalls.open = true;
    app.upsets++;
    map_free(&app.validated);
    clocks_restart();
    restore_point_check_worker();
    announce_change();
    debug("shim: the app now lives at %s", app.connection ? app.connection->path : "a file");
}

/* Replies with the length of the pause in nanoseconds. */
static enum refusal on_commit(struct controller *controller, const struct message *message)
{
    if (!controller->has_destination || controller->follower || !controller->paused_at ||
        message->commit.pause != app.pause || !gate_is_closed())
        return REFUSAL_EXPIRED;
    controller->committing = true;
    if (!controller->adopted)
        controller->adopted = !controller->connection ||
                              connection_adopt(controller->connection,
                                               now() - controller->paused_at, app.closed_until);
    /* The lock was dropped for that, so the app may have gone on meanwhile. */
    int64_t length = now() - controller->paused_at;
    bool closed = gate_is_closed();
    if (!closed && now() >= controller->pause_limit)
        return REFUSAL_EXPIRED;
    if (!controller->adopted || (controller->connection && controller->connection->lost)) {
        buffer_printf(&controller->text, "the destination did not take the app");
        return REFUSAL_FAILED;
    }
    if (!closed)
        return REFUSAL_EXPIRED;
    if (message->commit.prepare)
        return REFUSAL_NONE;
    if (!platform_learn(message->commit.answers)) {
        buffer_printf(&controller->text, "it is out of memory");
        return REFUSAL_FAILED;
    }
    switch_to_destination(controller);
    controller->value = (uint64_t)length;
    on_unpause(controller, message);
    drop_destination(controller);
    return REFUSAL_NONE;
}

/* Replies with the difference, if there is one and it was allowed. */
static enum refusal on_replay(struct controller *controller, const struct message *message)
{
    struct connection *destination = controller->connection;
    if (!destination || destination->direct || controller->adopted)
        return REFUSAL_EXPIRED;
    __attribute__((cleanup(replayed_free))) struct replayed so_far = {0};
    if (controller->follower && !follower_hand_over(controller->follower, &so_far))
        return REFUSAL_LOST;
    controller->committing = true;
    controller->adopted = connection_adopt(destination, 0, now() + CONNECT_TIMEOUT);
    if (!app.recovering || !journal_trim(message->replay.number))
        return REFUSAL_LOST;
    if (!controller->adopted || !destination->freezes || !platform_learn(message->replay.answers)) {
        buffer_printf(&controller->text, "the destination did not take the app");
        return REFUSAL_FAILED;
    }
    AUTO_BUFFER(held);
    enum refusal refusal =
        replay_journal(destination, &message->replay, &so_far, &held, &controller->text);
    if (refusal)
        return refusal;
    switch_to_destination(controller);
    struct message each;
    for (struct bytes packets = buffer_bytes(&held); packet_take(&packets, &each);)
        connection_receive(app.connection, &each);
    send_deferred();
    drop_destination(controller);
    return REFUSAL_NONE;
}

static enum refusal on_follow(struct controller *controller, const struct message *message)
{
    struct connection *destination = controller->connection;
    if (!controller->follower && destination && !destination->direct && !controller->adopted)
        controller->follower = follower_new(destination);
    controller->value = controller->follower ? follower_run(controller->follower, &message->follow,
                                                            &controller->text)
                                             : FOLLOWING_DROPPED;
    if (message->follow.last && controller->value != FOLLOWING_BEHIND)
        stop_following(controller);
    return REFUSAL_NONE;
}

static enum refusal on_stalls(struct controller *controller, const struct message *message)
{
    (void)message;
    struct stalls stalls = pace_await_stalls();
    buffer_add_word(&controller->text, (uint64_t)stalls.longest);
    buffer_add_word(&controller->text, (uint64_t)stalls.held);
    return REFUSAL_NONE;
}

static enum refusal on_mark(struct controller *controller, const struct message *message)
{
    return restore_point_mark(&message->mark, controller->moves, &controller->text);
}

static enum refusal on_trim(struct controller *controller, const struct message *message)
{
    (void)controller;
    if (!journal_trim(message->trim.number))
        return REFUSAL_EXPIRED;
    return REFUSAL_NONE;
}

static enum refusal on_keep_waiting(struct controller *controller, const struct message *message)
{
    (void)controller, (void)message;
    app.waiting = app.recovering;
    return REFUSAL_NONE;
}

static enum refusal on_unprotect(struct controller *controller, const struct message *message)
{
    (void)controller;
    AUTO_FREE char *reason = bytes_dup(message->unprotect.reason);
    /* It is the user's only word on why a recovery has been given up. */
    app.said_unprotected &= !app.recovering;
    journal_drop(reason);
    return REFUSAL_NONE;
}

static enum refusal on_detach(struct controller *controller, const struct message *message)
{
    AUTO_FREE char *path = bytes_dup(message->detach.wake);
    if (app.connection || controller->wake || !path) {
        buffer_printf(&controller->text, "it is not suspended");
        return REFUSAL_FAILED;
    }
    int trial = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (trial < 0) {
        buffer_printf(&controller->text, "it cannot open %s: %s", path, explain_error(errno));
        return REFUSAL_FAILED;
    }
    close(trial);
    controller->wake = path;
    path = NULL;
    return REFUSAL_NONE;
}

static enum refusal on_worker_ended(struct controller *controller, const struct message *message)
{
    (void)controller;
    connection_worker_ended(message->worker_ended.location_note);
    return REFUSAL_NONE;
}

/* Any message renews the lease. This one does nothing else. */
static enum refusal on_renew(struct controller *controller, const struct message *message)
{
    (void)controller, (void)message;
    return REFUSAL_NONE;
}

static void handle(struct controller *controller, const struct message *message)
{
#define HANDLER_ENTRY(op, name) [op] = on_##name,
    static enum refusal (*const handlers[OP_LIMIT])(struct controller *, const struct message *) = {
        FOR_EACH_CONTROL_MESSAGE(HANDLER_ENTRY)};
    static const bool needs_no_move[OP_LIMIT] = {
        [OP_STATUS] = true,  [OP_BEGIN_MOVE] = true, [OP_WORKER_ENDED] = true,
        [OP_RECORDS] = true, [OP_MARK] = true,       [OP_KEEP_WAITING] = true,
        [OP_TRIM] = true,    [OP_UNPROTECT] = true,
    };
    bool allowed = controller->moves || needs_no_move[message->op];

    if (controller->paused_at && gate_is_closed())
        renew_lease(controller->pause_limit);
    controller->value = 0;
    enum refusal refusal = allowed && handlers[message->op]
                               ? handlers[message->op](controller, message)
                               : REFUSAL_FAILED;
    if (refusal)
        debug("shim: turned down request %d of a migrator, for reason %d", message->op, refusal);
    struct reply_fields reply = {refusal, controller->value, buffer_bytes(&controller->text)};
    if (message->tag)
        packet_encode(&controller->out, &(struct message){OP_REPLY, message->tag, .reply = reply},
                      NULL);
}

/*
 * These never drop the lock, and change nothing that a sender relies on: it expects its channel to
 * break at any time. A sender whose worker has ended waits for just that.
 */
static bool can_borrow_lock(const struct message *message)
{
    return message->op == OP_STATUS || message->op == OP_WORKER_ENDED;
}

static void lock_and_handle(struct controller *controller, const struct message *message)
{
    if (!can_borrow_lock(message)) {
        pthread_mutex_lock(&app.lock);
    } else {
        while (!mutex_lock_within(&app.lock, LOAN_INTERVAL)) {
            pthread_mutex_lock(&app.loan_lock);
            bool lent = app.lock_is_lent;
            if (lent)
                handle(controller, message);
            pthread_mutex_unlock(&app.loan_lock);
            if (lent)
                return;
        }
    }
    handle(controller, message);
    pthread_mutex_unlock(&app.lock);
}

static void serve_controller(int socket, int shortage)
{
    struct controller controller = {socket, shortage};
    AUTO_BUFFER(storage);
    struct message message;
    int64_t began = now();

    socket_set_timeout(controller.socket, LEASE);
    for (bool ok = true; ok && socket_receive(controller.socket, &storage, &message);) {
        lock_and_handle(&controller, &message);
        ok = !controller.out.failed && !controller.text.failed &&
             socket_write(controller.socket, buffer_bytes(&controller.out));
        buffer_free(&controller.out);
        buffer_free(&controller.text);
    }
    pthread_mutex_lock(&app.lock);
    if (controller.moves) {
        app.pace = (struct pace){0};
        on_unpause(&controller, NULL);
        app.moving = controller.wake;
        announce_change();
        trace_move("move", began, now());
        drop_destination(&controller);
    }
    private_close(controller.socket);
    if (controller.wake) {
        detach(controller.wake);
        free(controller.wake);
        app.moving = false;
    }
    app.controllers--;
    announce_change();
    pthread_mutex_unlock(&app.lock);
}

static void *run_controller(void *socket)
{
    serve_controller((int)(intptr_t)socket, 0);
    return NULL;
}

/* To hang up for want of a thread would look like the app's end. */
static void *accept_controllers(void *listener)
{
    for (intptr_t socket; (socket = local_accept((int)(intptr_t)listener)) >= 0;) {
        app.controllers++;
        if (!thread_start(NULL, "crane-control", run_controller, (void *)socket))
            serve_controller((int)socket, errno);
    }
    return NULL;
}

bool control_start(void)
{
    app.control_listener = app.control_path ? local_listen(app.control_path) : -1;
    if (app.control_listener < 0)
        return false;
    if (thread_start(&app.acceptor, "crane-accept", accept_controllers,
                     (void *)(intptr_t)app.control_listener))
        return true;
    unlink(app.control_path);
    private_close(app.control_listener);
    app.control_listener = -1;
    return false;
}

void control_stop(void)
{
    unlink(app.control_path);
    socket_shut_down(app.control_listener);
    pthread_mutex_unlock(&app.lock);
    pthread_join(app.acceptor, NULL);
    pthread_mutex_lock(&app.lock);
    private_close(app.control_listener);
    app.control_listener = -1;
    while (app.controllers > 1)
        await_change(NEVER);
}
