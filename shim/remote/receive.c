#include "shim/remote/receive.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "shim/core/call.h"
#include "shim/remote/connection.h"
#include "shim/remote/handlers.h"
#include "shim/remote/journal.h"
#include "shim/remote/supervisor.h"

struct request *find_request(uint64_t tag)
{
    list_for_each (struct request, request, &app.requests) {
        if (request->tag == tag)
            return request;
    }
    return NULL;
}

static void on_answer(struct connection *connection, const struct message *message)
{
    (void)connection;
    struct request *request = find_request(message->tag);
    if (request && request->answers &&
        !answers_put(request->answers, message->answer.key, message->answer.value))
        request->status = CL_OUT_OF_HOST_MEMORY;
}

static void on_reply(struct connection *connection, const struct message *message)
{
    struct request *request = find_request(message->tag);
    if (message->tag == connection->poll_tag)
        connection->poll_tag = 0;
    if (!request)
        return;
    if (request->text)
        buffer_add(request->text, message->reply.text);
    if (request->text && request->text->failed)
        request->status = CL_OUT_OF_HOST_MEMORY;
    if (!request->status)
        request->status = (cl_int)message->reply.status;
    request->value = message->reply.value;
    request->done = true;
    announce_change();
}

static void on_ping(struct connection *connection, const struct message *message)
{
    connection->owes_pong = true;
    if (message->ping.notice.size)
        supervisor_forward(message->ping.notice);
}

static void on_read_data(struct connection *connection, const struct message *message)
{
    (void)connection;
    remote_handlers.read_data(&message->read_data);
}

static void on_completed(struct connection *connection, const struct message *message)
{
    (void)connection;
    remote_handlers.completed(&message->completed);
}

static void on_failed(struct connection *connection, const struct message *message)
{
    (void)connection;
    debug("a call that had already returned has failed with error %d", (int)message->failed.status);
    app.upsets++;
    if (!app.late_error)
        app.late_error = (cl_int)message->failed.status;
}

static void on_stray_address(struct connection *connection, const struct message *message)
{
    (void)message;
    complain("warning: this app seems to keep SVM or USM addresses in its data, and its device "
             "has that memory at other addresses %s. A launch with one inside an argument fails, "
             "and a kernel that follows one from memory goes wrong. %s",
             connection->direct ? "under --direct" : "since a move or a swap",
             connection->direct ? "Run it without that option."
                                : "Keep such an app on its first GPU, or on CPU drivers.");
}

/* A pager may leave stdout full for long, and signals must get in meanwhile. */
static void on_output(struct connection *connection, const struct message *message)
{
    (void)connection;
    for (struct bytes text = message->output.text; text.size;) {
        call_admit_overdue_signals();
        if (!poll(&(struct pollfd){STDOUT_FILENO, POLLOUT}, 1, 100))
            continue;
        ssize_t written =
            TEMP_FAILURE_RETRY(write(STDOUT_FILENO, text.data, MIN(text.size, PIPE_BUF)));
        if (written <= 0)
            return;
        text = bytes_from(text, (size_t)written);
    }
}

void connection_receive(struct connection *connection, const struct message *message)
{
#define HANDLER_ENTRY(op, name) [op] = on_##name,
    static void (*const handlers[OP_LIMIT])(struct connection *, const struct message *) = {
        FOR_EACH_SHIM_MESSAGE(HANDLER_ENTRY)};
    if (connection->interceptor && connection->interceptor->take(connection->interceptor, message))
        return;
    if (app.journal && connection == app.connection)
        journal_note_received(message);
    /* A destination has no say in the app's state until the move commits. */
    if (handlers[message->op] && (connection == app.connection || message->tag))
        handlers[message->op](connection, message);
}
