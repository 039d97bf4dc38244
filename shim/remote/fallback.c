#include "shim/remote/fallback.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crane/wire/transport/local.h"
#include "shim/core/app.h"
#include "shim/remote/supervisor.h"

#define STACK_SIZE ((size_t)256 << 10)

/* glibc's other name for it. ThreadSanitizer takes clone() for a fork, and loses its own state. */
int bare_clone(int (*run)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");

struct order {
    struct local_address shim;
    posix_spawn_file_actions_t actions;
};

/*
 * The go-between has a copy of the app's descriptors, and so its stderr, and none of the shim's.
 * It connects to the shim instead. A sanitizer must not take these calls for the app's.
 */
static bool connect_stdin(const struct local_address *shim)
{
    syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
    syscall(SYS_close, STDIN_FILENO);
    return syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0) == STDIN_FILENO &&
           !syscall(SYS_connect, STDIN_FILENO, &shim->name, shim->size);
}

static int spawn_fallback(void *argument)
{
    struct order *order = argument;
    if (!connect_stdin(&order->shim))
        return errno;
    char *arguments[] = {app.python, "-P", "-m", "crane.keeper.standin", NULL};
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    return posix_spawn(NULL, app.python, &order->actions, &attributes, arguments, environ);
}

/*
 * The app must not find a child that it did not make. So the fallback supervisor is the orphan of a
 * go-between that has no exit signal, which neither raises SIGCHLD nor shows in a plain wait(). The
 * go-between shares our memory, so no handler may run in it. The fallback supervisor keeps that
 * mask, and outlasts the signals that are meant for the app.
 */
static bool spawn_orphan(struct order *order)
{
    AUTO_FREE char *stack = malloc(STACK_SIZE);
    sigset_t all, before;
    int status = 1;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid =
        stack ? bare_clone(spawn_fallback, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK, order) : -1;
    if (pid > 0)
        waitpid(pid, &status, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (pid > 0)
        errno = WEXITSTATUS(status);
    return !status;
}

static bool discard(struct order *order, int stream)
{
    return !posix_spawn_file_actions_addopen(&order->actions, stream, "/dev/null", O_WRONLY, 0);
}

int fallback_start(void)
{
    struct order order;
    int listener = app.python && *app.python ? local_listen_unnamed(&order.shim) : -1;
    if (listener < 0)
        return -1;
    posix_spawn_file_actions_init(&order.actions);
    bool started = discard(&order, STDOUT_FILENO) &&
                   (has_stderr() || discard(&order, STDERR_FILENO)) && spawn_orphan(&order);
    if (!started && !is_shortage(errno))
        complain("cannot run %s, which CRANE_PYTHON names.", app.python);
    posix_spawn_file_actions_destroy(&order.actions);
    int socket = started ? local_accept_waiting(listener) : -1;
    private_close(listener);
    return socket;
}
