#include "shim/remote/loss.h"

#include "shim/core/call.h"
#include "shim/remote/handlers.h"
#include "shim/remote/journal.h"
#include "shim/remote/supervisor.h"

#define REPORT_INTERVAL SECOND

static void give_up(const struct connection *connection)
{
    complain("this app's worker has %s, and its OpenCL state is lost. Its calls now fail with "
             "CL_OUT_OF_RESOURCES.",
             connection->timed_out ? "been silent for all of its --host-timeout" : "ended");
    app.lost = true;
    app.recovering = false;
    journal_drop(NULL);
    map_free(&app.validated);
    remote_handlers.fail_commands(CL_OUT_OF_RESOURCES);
    announce_change();
}

void connection_lose(struct connection *connection)
{
    connection->lost = true;
    announce_change();
    if (connection != app.connection)
        return;
    if (journal_protects())
        app.recovering = true;
    else
        give_up(connection);
}

static bool awaits_successor(const struct connection *connection)
{
    return connection == app.connection && app.recovering;
}

/* The report is repeated, so that the app does not wait for a supervisor that has ended. */
void connection_await_successor(struct connection *connection)
{
    while (awaits_successor(connection)) {
        /* The migrator sees to an app that only its move protects. */
        if (app.journal_folder && journal_protects() && !supervisor_report_loss())
            journal_drop("its `crane run` has ended");
        if (!journal_protects())
            give_up(connection);
        int64_t deadline = now() + REPORT_INTERVAL;
        while (awaits_successor(connection) && journal_protects() && await_change(deadline))
            continue;
    }
}

bool await_recovery(void)
{
    while (app.recovering)
        await_change(NEVER);
    return !app.lost;
}
