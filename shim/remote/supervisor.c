#include "shim/remote/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "crane/wire/transport/local.h"
#include "shim/core/call.h"
#include "shim/core/trace.h"
#include "shim/remote/fallback.h"

/* Long enough for a fallback supervisor to start and take hold of the app, on a busy machine. */
#define RESCUE_INTERVAL (10 * SECOND)
#define MAX_VARIABLE ((size_t)32 << 10)
#define MAX_ENVIRONMENT ((size_t)512 << 10)

static void take_welcome(const struct welcome_fields *welcome)
{
    free(app.control_path);
    app.control_path = bytes_dup(welcome->control);
    app.migrate_every = welcome->migrate_every;
    app.supervisor_hears_silence = welcome->hears_silence;
    /* The supervisor of a restored app does not know how that was started. */
    if (welcome->host_timeout_ms)
        app.host_timeout = (int64_t)welcome->host_timeout_ms * MILLISECOND;
    free(app.journal_folder);
    app.journal_folder = welcome->journal_limit ? bytes_dup(welcome->journal_folder) : NULL;
    app.journal_limit = welcome->journal_limit;
    buffer_clear(&app.note);
    buffer_add(&app.note, welcome->note);
    if (welcome->trace.size)
        trace_open(welcome->trace);
}

/* A variable that does not fit in a packet is some other program's data, and no driver's. */
static void add_environment(struct buffer *list)
{
    for (char **entry = environ; entry && *entry; entry++) {
        struct bytes variable = {*entry, strlen(*entry) + 1};
        if (variable.size <= MAX_VARIABLE && list->size + variable.size <= MAX_ENVIRONMENT)
            buffer_add(list, variable);
    }
}

/* Takes the socket, which may be -1. A supervisor that refuses the app leaves a problem. */
static bool enrol_at(int supervisor, struct answers *pool, struct buffer *storage,
                     struct message *location, struct buffer *problem)
{
    AUTO_BUFFER(environment);
    if (!app.note.size)
        add_environment(&environment);
    struct enrol_fields enrol = {WIRE_VERSION, getpid(), buffer_bytes(&app.note),
                                 buffer_bytes(&environment), thread_id()};
    app.supervisor = supervisor;
    if (app.supervisor < 0)
        return false;
    socket_send(app.supervisor, &(struct message){OP_ENROL, .enrol = enrol});
    while (socket_receive(app.supervisor, storage, location)) {
        if (location->op == OP_ANSWER) {
            if (pool)
                answers_put(pool, location->answer.key, location->answer.value);
        } else if (location->op == OP_WELCOME) {
            take_welcome(&location->welcome);
        } else if (location->op == OP_REPLY) {
            buffer_printf(problem, "%.*s", (int)location->reply.text.size,
                          (const char *)location->reply.text.data);
            return false;
        } else {
            return location->op == OP_CONNECT;
        }
    }
    private_close(app.supervisor);
    app.supervisor = -1;
    return false;
}

bool supervisor_enrol(struct answers *pool, struct buffer *storage, struct message *location,
                      struct buffer *problem)
{
    /* These are read once, since the app may change its environment later. */
    if (!app.python)
        app.python = bytes_dup(text_bytes(getenv("CRANE_PYTHON")));
    if (!app.supervisor_path)
        app.supervisor_path = bytes_dup(text_bytes(getenv("CRANE_KEEPER")));
    errno = 0;
    if (app.supervisor_path &&
        enrol_at(local_connect(app.supervisor_path), pool, storage, location, problem))
        return true;
    /* There is no `crane run`, or it has ended, or it is another user's. */
    if (!problem->size && !app.note.size && !is_shortage(errno) &&
        enrol_at(fallback_start(), pool, storage, location, problem))
        return true;
    if (!problem->size)
        buffer_printf(
            problem, "%s",
            is_shortage(errno)
                ? explain_error(errno)
                : "its supervisor is gone. Start it with `crane run`, or under `crane env`");
    return false;
}

void supervisor_ask_to_move(void)
{
    AUTO_BUFFER(storage);
    struct message reply;
    pthread_mutex_lock(&app.lock);
    app.moves_due++;
    pthread_mutex_unlock(&app.lock);

    pthread_mutex_lock(&app.supervisor_lock);
    if (socket_send(app.supervisor, &(struct message){.op = OP_MOVE_ME}))
        socket_receive(app.supervisor, &storage, &reply);
    pthread_mutex_unlock(&app.supervisor_lock);

    pthread_mutex_lock(&app.lock);
    app.moves_due--;
    announce_change();
    pthread_mutex_unlock(&app.lock);
}

/* Takes the socket, which may be -1. */
static bool consult_at(int socket, const struct message *request, struct buffer *text)
{
    AUTO_BUFFER(storage);
    struct message each = {.op = OP_REPLY};
    bool is_open = socket >= 0 && socket_send(socket, request);
    buffer_clear(text);
    while (is_open && (is_open = socket_receive(socket, &storage, &each)) && each.op == OP_ANSWER)
        buffer_add(text, each.answer.value);
    private_close(socket);
    return is_open && each.op == OP_REPLY && !each.reply.status;
}

bool supervisor_consult(const struct message *request, struct buffer *text)
{
    bool deferred = call_unlock();
    bool answered =
        (app.supervisor_path && consult_at(local_connect(app.supervisor_path), request, text)) ||
        consult_at(fallback_start(), request, text);
    call_relock(deferred);
    return answered && !text->failed;
}

/* The supervisor frees a worker that cannot be told: one behind a cut link, or that of a killed
 * app. */
void supervisor_report_move(struct bytes left)
{
    socket_send(app.supervisor,
                &(struct message){OP_MOVED, .moved = {buffer_bytes(&app.location_note), left}});
}

/* For a message that will be repeated, and so is dropped rather than wait for a stopped supervisor.
 */
static bool offer_to_supervisor(const struct message *message)
{
    return app.supervisor >= 0 &&
           (!socket_is_ready(app.supervisor, POLLOUT) || socket_send(app.supervisor, message));
}

static void offer_to_fallback(const struct message *message, int64_t *not_before)
{
    if (app.moving || now() < *not_before)
        return;
    *not_before = now() + RESCUE_INTERVAL;
    int fallback = fallback_start();
    if (fallback >= 0) {
        socket_send(fallback, message);
        private_close(fallback);
    }
}

void supervisor_forward(struct bytes notice)
{
    struct message message = {OP_NOTICE, .notice = {notice, text_bytes(app.control_path)}};
    if (!offer_to_supervisor(&message))
        offer_to_fallback(&message, &app.next_rescue);
}

void supervisor_report_silence(void)
{
    struct message message = {
        OP_SILENCE, .silence = {buffer_bytes(&app.location_note), text_bytes(app.control_path)}};
    if (!app.supervisor_hears_silence || !offer_to_supervisor(&message))
        offer_to_fallback(&message, &app.next_silence_rescue);
}

bool supervisor_report_loss(void)
{
    return offer_to_supervisor(
        &(struct message){OP_LOST, .lost = {buffer_bytes(&app.location_note)}});
}

bool supervisor_report_growth(void)
{
    return offer_to_supervisor(&(struct message){.op = OP_JOURNAL_GROWN});
}
