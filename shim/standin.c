/* An app under `crane env` has no keeper, and any other may lose its own. This starts Python. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shim/keeper.h"

#define STACK_SIZE ((size_t)256 << 10)

static int spawn_standin(void *actions)
{
    char *arguments[] = {app.python, "-P", "-m", "crane.keeper.standin", NULL};
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    return posix_spawn(NULL, app.python, actions, &attributes, arguments, environ);
}

/*
 * The app must not find a child that it did not make. So the stand-in is the orphan of a go-between
 * that has no exit signal, which neither raises SIGCHLD nor shows in a plain wait(). The go-between
 * shares our memory, so no handler may run in it. The stand-in keeps that mask, and outlasts the
 * signals that are meant for the app.
 */
static bool spawn_orphan(posix_spawn_file_actions_t *actions)
{
    AUTO_FREE char *stack = malloc(STACK_SIZE);
    sigset_t all, before;
    int status = 1;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid =
        stack ? clone(spawn_standin, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK, actions) : -1;
    if (pid > 0)
        waitpid(pid, &status, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !status;
}

int standin_start(void)
{
    int ends[2];
    if (!app.python || !*app.python || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return -1;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    bool started =
        !posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO) &&
        !posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) &&
        spawn_orphan(&actions);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (started)
        return ends[0];
    complain("cannot run %s, which CRANE_PYTHON names.", app.python);
    close(ends[0]);
    return -1;
}
