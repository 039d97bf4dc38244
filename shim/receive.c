/* What an executor sends. These run in the middle of any wait or send, so they never send. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "shim/call.h"
#include "shim/event.h"
#include "shim/keeper.h"
#include "shim/link.h"

static struct request *find_request(struct link *link, uint64_t tag)
{
    list_for_each (struct request, request, &link->requests) {
        if (request->tag == tag)
            return request;
    }
    return NULL;
}

static void on_answer(struct link *link, const struct message *message)
{
    struct request *request = find_request(link, message->tag);
    if (request && request->answers &&
        !answers_put(request->answers, message->answer.key, message->answer.value))
        request->status = CL_OUT_OF_HOST_MEMORY;
}

static void on_reply(struct link *link, const struct message *message)
{
    struct request *request = find_request(link, message->tag);
    if (message->tag == link->poll_tag)
        link->poll_tag = 0;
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

static void on_ping(struct link *link, const struct message *message)
{
    link->owes_pong = true;
    if (message->ping.notice.size)
        keeper_forward(message->ping.notice);
}

static void on_read_data(struct link *link, const struct message *message)
{
    (void)link;
    cl_event event = map_get(&app.unreported, message->read_data.event);
    if (event && event->target.start)
        host_box_store(&event->target, message->read_data.offset, message->read_data.bytes);
}

static void on_completed(struct link *link, const struct message *message)
{
    (void)link;
    cl_event event = map_get(&app.unreported, message->completed.event);
    if (event)
        event_reported(event, (cl_int)MIN(message->completed.status, 0), message->completed.times);
}

static void on_failed(struct link *link, const struct message *message)
{
    (void)link;
    debug("a call that had already returned has failed with error %d", (int)message->failed.status);
    if (!app.late_error)
        app.late_error = (cl_int)message->failed.status;
}

/* A pager may leave stdout full for long, and signals must get in meanwhile. */
static void on_output(struct link *link, const struct message *message)
{
    (void)link;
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

void link_receive(struct link *link, const struct message *message)
{
#define HANDLER_ENTRY(op, name) [op] = on_##name,
    static void (*const handlers[OP_LIMIT])(struct link *, const struct message *) = {
        FOR_EACH_SHIM_MESSAGE(HANDLER_ENTRY)};
    /* A destination has no say in the app's state until the move commits. */
    if (handlers[message->op] && (link == app.link || message->tag))
        handlers[message->op](link, message);
}

void link_lose(struct link *link)
{
    link->lost = true;
    announce_change();
    if (link != app.link)
        return;
    complain("this app's worker has %s, and its OpenCL state is lost. Its calls now fail with "
             "CL_OUT_OF_RESOURCES.",
             link->timed_out ? "been silent for all of its --host-timeout" : "ended");
    app.lost = true;
    map_free(&app.verdicts);
    fail_unreported_events(CL_OUT_OF_RESOURCES);
}
