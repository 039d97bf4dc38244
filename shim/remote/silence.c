#include "shim/remote/silence.h"

#include "shim/remote/connection.h"
#include "shim/remote/journal.h"
#include "shim/remote/supervisor.h"

#define INQUIRY_INTERVAL SECOND
/* Longer than a busy host or a lost packet delays an answer. */
#define UNREACHABLE_AFTER (5 * SECOND)

/* The worker may live, and would hold the device for nobody once the link is back. */
static void time_out(struct connection *connection)
{
    connection->timed_out = true;
    channel_break(connection->channel);
    supervisor_report_move(buffer_bytes(&app.location_note));
}

void connection_check_silence(struct connection *connection)
{
    int64_t silence = connection->channel->silence;
    bool is_overdue = app.journal && app.journal->deadline && now() > app.journal->deadline;
    bool is_over = (app.host_timeout && silence >= app.host_timeout) ||
                   (is_overdue && silence >= UNREACHABLE_AFTER);
    if (connection->interceptor && is_over)
        channel_break(connection->channel);
    if (connection != app.connection || connection->channel->broken)
        return;
    if (is_over) {
        time_out(connection);
        return;
    }
    if (silence >= UNREACHABLE_AFTER && !connection->unreachable && !journal_protects())
        complain("this app's worker at %s is unreachable. Its OpenCL calls wait until that is "
                 "back%s.",
                 connection->path, app.host_timeout ? ", or until its --host-timeout" : "");
    connection->unreachable = silence >= UNREACHABLE_AFTER;
    if (silence >= INQUIRY_INTERVAL && now() >= connection->next_inquiry) {
        connection->next_inquiry = now() + INQUIRY_INTERVAL;
        supervisor_report_silence();
    }
}

void connection_worker_ended(struct bytes location_note)
{
    if (app.connection && app.connection->channel &&
        bytes_equal(location_note, buffer_bytes(&app.location_note)))
        channel_break(app.connection->channel);
}
