#include "shim/core/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "crane/base/private.h"

#define FLUSH_SIZE ((size_t)256 << 10)

static long open_trace(void *path)
{
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

void trace_open(struct bytes path)
{
    AUTO_FREE char *name = bytes_dup(path);
    app.trace = name ? (int)private_call(open_trace, name) : -1;
}

static long write_lines(void *unused)
{
    (void)unused;
    return write(app.trace, app.trace_lines.data, app.trace_lines.size);
}

void trace_flush(void)
{
    if (tracing() && app.trace_lines.size && private_call(write_lines, NULL) < 0) {
        complain("the profile stops here: %s.", explain_error(errno));
        private_close(app.trace);
        app.trace = -1;
    }
    buffer_clear(&app.trace_lines);
}

static void add_line(const char *kind, const char *name, uint64_t thread, int64_t start,
                     int64_t end)
{
    if (!tracing())
        return;
    char line[256];
    int length = snprintf(line, sizeof(line), "%s %.128s %" PRIu64 " %" PRId64 " %" PRId64 "\n",
                          kind, name, thread, start, end);
    buffer_add(&app.trace_lines, (struct bytes){line, (size_t)length});
    if (app.trace_lines.size >= FLUSH_SIZE)
        trace_flush();
}

void trace_call(const char *name, int64_t began)
{
    int64_t ended = now();
    add_line("call", name, (uint64_t)thread_id(), began, ended);
}

void trace_round_trip(int64_t began)
{
    add_line("trip", "wait", (uint64_t)thread_id(), began, now());
}

void trace_move(const char *name, int64_t start, int64_t end)
{
    add_line("move", name, 0, start, end);
}

void trace_command(const char *name, uint64_t queue, int64_t start, int64_t end)
{
    add_line("device", name, queue, start, end);
}
