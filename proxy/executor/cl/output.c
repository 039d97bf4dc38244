#include "proxy/executor/cl/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proxy/executor/cl/command.h"
#include "proxy/executor/core/client.h"

/* For a crashed worker's last bytes to leave over a network, and the most that it stays for. */
#define LINGER_MS 300
#define CRASH_TIMEOUT_MS 3000

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGABRT};

/* A process has one stdout. */
static struct {
    int pipe, crashed, flushed;
    pthread_mutex_t lock; /* the innermost of all */
    struct buffer unsent;
    bool has_printed;
    struct sigaction before[NSIG];
} output = {.pipe = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

/* Empties the pipe, and hands over all that is unsent if `taken` is set. */
static bool collect(struct buffer *taken)
{
    char text[16384];
    pthread_mutex_lock(&output.lock);
    /* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): this end does not block. */
    for (ssize_t size; (size = read(output.pipe, text, sizeof(text))) > 0;) {
        buffer_add(&output.unsent, (struct bytes){text, (size_t)size});
        output.has_printed = true;
    }
    if (taken) {
        *taken = output.unsent;
        output.unsent = (struct buffer){0};
    }
    bool has_printed = output.has_printed;
    pthread_mutex_unlock(&output.lock);
    return has_printed;
}

static void send_unsent(struct client *client)
{
    AUTO_BUFFER(text);
    collect(&text);
    for (size_t at = 0; at < text.size; at += PIECE_SIZE) {
        struct bytes piece = {text.data + at, MIN(text.size - at, PIECE_SIZE)};
        client->deliver(client, &(struct message){OP_OUTPUT, .output = {piece}}, SEND_NOW);
    }
}

/* A lock that stays taken belongs to the thread that crashed, or to one that waits for it. */
static void send_after_crash(struct executor *executor)
{
    if (!collect(NULL))
        return;
    bool locked = mutex_lock_soon(&executor->lock);
    if (executor->owner)
        send_unsent(executor->owner);
    if (locked)
        pthread_mutex_unlock(&executor->lock);
    poll(NULL, 0, LINGER_MS);
}

/* It never waits for the executor's lock, whose holder may be a driver that waits for the pipe. */
static void *watch_output(void *executor)
{
    struct pollfd fds[] = {{output.pipe, POLLIN}, {output.crashed, POLLIN}};
    while (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) > 0 && !fds[1].revents) {
        collect(NULL);
        executor_request_sweep(executor);
    }
    send_after_crash(executor);
    eventfd_write(output.flushed, 1);
    return NULL;
}

/* Afterwards the fault happens again, and goes where it would have gone. */
static void on_crash(int number, siginfo_t *info, void *context)
{
    (void)context;
    eventfd_write(output.crashed, 1);
    poll(&(struct pollfd){output.flushed, POLLIN}, 1, CRASH_TIMEOUT_MS);
    sigaction(number, &output.before[number], NULL);
    if (info->si_code <= 0 || number == SIGTRAP)
        raise(number);
}

bool capture_output(struct executor *executor)
{
    int ends[2];
    output.crashed = eventfd(0, EFD_CLOEXEC);
    output.flushed = eventfd(0, EFD_CLOEXEC);
    if (output.crashed < 0 || output.flushed < 0 || pipe2(ends, O_CLOEXEC) ||
        fcntl(ends[0], F_SETFL, O_NONBLOCK) || dup2(ends[1], STDOUT_FILENO) < 0)
        return false;
    /* The spare end stays open, so the pipe never hangs up. */
    output.pipe = ends[0];
    const struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < ARRAY_SIZE(crashes); i++)
        sigaction(crashes[i], &action, &output.before[crashes[i]]);
    return thread_start(NULL, "crane-output", watch_output, executor);
}

void forward_output(struct client *client)
{
    if (output.pipe < 0)
        return;
    fflush(stdout);
    send_unsent(client);
}

/* Whatever was printed before the app arrived is not the app's. */
void discard_output(void)
{
    if (output.pipe < 0)
        return;
    AUTO_BUFFER(text);
    fflush(stdout);
    collect(&text);
}
