#include "shim/core/app.h"

#include <stdatomic.h>
#include <unistd.h>

#include "crane/base/private.h"

#define BLANK_APP                                                                                  \
    {                                                                                              \
        .lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP,                                           \
        .supervisor_lock = PTHREAD_MUTEX_INITIALIZER,                                              \
        .loan_lock = PTHREAD_MUTEX_INITIALIZER,                                                    \
        .callback_due = PTHREAD_COND_INITIALIZER,                                                  \
        .supervisor = -1,                                                                          \
        .control_listener = -1,                                                                    \
        .trace = -1,                                                                               \
    }

struct app app = BLANK_APP;

static void replace_socket(int from, int to)
{
    for (size_t i = 0; i < ARRAY_SIZE(app.connection_sockets); i++) {
        if (atomic_compare_exchange_strong(&app.connection_sockets[i], &(int){from + 1}, to + 1))
            return;
    }
}

void app_close_on_fork(int socket)
{
    replace_socket(-1, socket);
}

void app_forget_socket(int socket)
{
    replace_socket(socket, -1);
}

static void close_if_shared(int fd)
{
    if (fd >= 0 && !private_is_separate())
        close(fd);
}

/*
 * The parent's handles mean nothing here. If the child uses OpenCL, it is an app of its own. It
 * must not keep the parent's sockets open, or nobody would notice the parent's end. It has them
 * only where the kernel gave the parent no private table.
 *
 * The fork does not wait for the lock: a driver inside the app may fork while that is held.
 */
void app_reset_in_child(void)
{
    close_if_shared(app.supervisor);
    close_if_shared(app.control_listener);
    close_if_shared(app.trace);
    for (size_t i = 0; i < ARRAY_SIZE(app.connection_sockets); i++)
        close_if_shared(app.connection_sockets[i] - 1);
    /* Still reachable, so that a leak checker does not blame the child. */
    static volatile struct app inherited __attribute__((used));
    inherited = app;
    app = (struct app)BLANK_APP;
}
