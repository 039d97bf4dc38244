/* The app's start, forks and exit. Nothing here runs before the first OpenCL call. */
#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

#include "crane/base/private.h"
#include "shim/cl/entry.h"
#include "shim/cl/platform.h"
#include "shim/core/trace.h"
#include "shim/migration/control.h"
#include "shim/migration/restore_point.h"
#include "shim/remote/connection.h"
#include "shim/remote/journal.h"
#include "shim/remote/supervisor.h"

/* Long enough for a worker to load every driver on a busy machine. */
#define START_TIMEOUT (120 * SECOND)

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, app_reset_in_child);
}

static cl_uint take_devices(struct connection *connection, struct bytes selector,
                            struct buffer *problem)
{
    struct request described = {.answers = &app.capabilities};
    if (connection_call(connection,
                        &(struct message){OP_SELECT_DEVICES, .select_devices = {selector}},
                        &(struct request){0})) {
        buffer_printf(problem, "no device matches \"%.*s\". `crane devices` lists them",
                      (int)selector.size, (const char *)selector.data);
        return 0;
    }
    if (connection_call(connection, &(struct message){.op = OP_DESCRIBE_DEVICES}, &described) ||
        !connection_adopt(connection, 0, NEVER)) {
        buffer_printf(problem, "its worker ended while it was loading the driver");
        return 0;
    }
    return (cl_uint)MIN(described.value, MAX_DEVICES);
}

static bool connect_app(struct buffer *problem)
{
    AUTO_BUFFER(storage);
    __attribute__((cleanup(answers_free))) struct answers pool = {0};
    struct message location;
    if (!private_start()) {
        buffer_printf(problem, "%s", explain_error(errno));
        return false;
    }
    if (!supervisor_enrol(&pool, &storage, &location, problem))
        return false;
    struct connection *connection =
        connection_open(&location.connect, now() + START_TIMEOUT, problem);
    cl_uint count = connection ? take_devices(connection, location.connect.selector, problem) : 0;
    if (!count) {
        if (connection)
            connection_close(connection);
        return false;
    }
    debug("shim: %s has %u devices, at %s", app.control_path, count, connection->path);
    app.connection = connection;
    buffer_add(&app.location_note, location.connect.note);
    platform_start(count, &pool);
    restore_point_check_worker();
    if (app.journal_folder && connection->freezes)
        journal_trim(journal_mark());
    /* The first number stands for the app's start, when it had no memory. */
    app.marks = 1;
    if (!control_start())
        complain("this app cannot be moved: %s: %s.", app.control_path, explain_error(errno));
    return true;
}

/* This drops the lock to wait for replies, so other threads are kept out by the gate. */
static void session_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    AUTO_BUFFER(problem);
    app.started = true;
    app.closed_until = NEVER;
    app.streams = !shortcut_disabled("stream");
    app.eager = !shortcut_disabled("eager");
    app.shares_host_memory = !shortcut_disabled("zero-copy");
    app.returns_early = !shortcut_disabled("early");
    app.coheres_all = shortcut_disabled("coarse-grain");
    app.skips_unchanged =
        !shortcut_disabled("unchanged") && getrandom(&app.hash_seed, sizeof(app.hash_seed), 0) > 0;
    pthread_once(&once, watch_forks);
    if (!connect_app(&problem)) {
        complain("this program gets no OpenCL device: %s.",
                 problem.size ? problem.data : "out of memory");
        app.migrate_every = 0;
        private_close(app.trace);
        private_stop(app.supervisor);
        app.trace = app.supervisor = -1;
    }
    gate_open();
}

void (*const on_first_call)(void) = session_start;

/* Over a network, the process must last until the message is out. A move could close the
 * connection. */
static void take_leave(struct connection *connection)
{
    struct message leaving = {OP_PONG, .pong = {.leaving = true}};
    if (!connection_is_remote(connection) || gate_is_closed()) {
        connection_send(connection, &leaving, SEND_NOW);
        return;
    }
    connection_evict_listener(connection);
    app.busy++;
    connection_call(connection, &leaving, &(struct request){.deadline = now() + SECOND / 2});
    app.busy--;
    announce_change();
}

/*
 * Other libraries' destructors may still call OpenCL, so nothing is torn down. The worker only
 * hears that silence from now on means the end, and not a broken link.
 */
__attribute__((destructor)) static void session_end(void)
{
    if (!mutex_lock_soon(&app.lock))
        return;
    if (app.connection && !app.connection->direct)
        take_leave(app.connection);
    if (app.connection && app.connection->direct)
        unlink(app.connection->path);
    if (app.control_listener >= 0)
        unlink(app.control_path);
    trace_flush();
    pthread_mutex_unlock(&app.lock);
}
