#include "shim/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "crane/wire/local.h"
#include "shim/trace.h"

/* Long enough for a stand-in to start and take hold of the app, on a busy machine. */
#define RESCUE_INTERVAL (10 * SECOND)
#define MAX_VARIABLE ((size_t)32 << 10)
#define MAX_ENVIRONMENT ((size_t)512 << 10)

static void take_welcome(const struct welcome_fields *welcome)
{
    free(app.control_path);
    app.control_path = bytes_dup(welcome->control);
    app.migrate_every = welcome->migrate_every;
    app.keeper_hears_silence = welcome->hears_silence;
    /* The keeper of a restored app does not know how that was started. */
    if (welcome->host_timeout_ms)
        app.host_timeout = (int64_t)welcome->host_timeout_ms * MILLISECOND;
    buffer_clear(&app.note);
    buffer_add(&app.note, welcome->note);
    if (welcome->trace.size)
        trace_open(welcome->trace);
}

/* A variable that does not fit in a packet is some other program's data, and no driver's. */
static void add_environment(struct buffer *list)
{
    for (char **entry = environ; entry && *entry; entry++) {
        struct bytes variable = {*entry, strlen(*entry) + 1};
        if (variable.size <= MAX_VARIABLE && list->size + variable.size <= MAX_ENVIRONMENT)
            buffer_add(list, variable);
    }
}

/* Takes the socket, which may be -1. A keeper that refuses the app leaves a problem. */
static bool enrol_at(int keeper, struct answers *pool, struct buffer *storage,
                     struct message *place, struct buffer *problem)
{
    AUTO_BUFFER(environment);
    if (!app.note.size)
        add_environment(&environment);
    struct enrol_fields enrol = {WIRE_VERSION, getpid(), buffer_bytes(&app.note),
                                 buffer_bytes(&environment), thread_id()};
    app.keeper = keeper;
    if (app.keeper < 0)
        return false;
    socket_send(app.keeper, &(struct message){OP_ENROL, .enrol = enrol});
    while (socket_receive(app.keeper, storage, place)) {
        if (place->op == OP_ANSWER) {
            if (pool)
                answers_put(pool, place->answer.key, place->answer.value);
        } else if (place->op == OP_WELCOME) {
            take_welcome(&place->welcome);
        } else if (place->op == OP_REPLY) {
            buffer_printf(problem, "%.*s", (int)place->reply.text.size,
                          (const char *)place->reply.text.data);
            return false;
        } else {
            return place->op == OP_CONNECT;
        }
    }
    private_close(app.keeper);
    app.keeper = -1;
    return false;
}

bool keeper_enrol(struct answers *pool, struct buffer *storage, struct message *place,
                  struct buffer *problem)
{
    /* These are read once, since the app may change its environment later. */
    if (!app.python)
        app.python = bytes_dup(text_bytes(getenv("CRANE_PYTHON")));
    if (!app.keeper_path)
        app.keeper_path = bytes_dup(text_bytes(getenv("CRANE_KEEPER")));
    errno = 0;
    if (app.keeper_path && enrol_at(local_connect(app.keeper_path), pool, storage, place, problem))
        return true;
    /* There is no `crane run`, or it has ended, or it is another user's. */
    if (!problem->size && !app.note.size && !is_shortage(errno) &&
        enrol_at(standin_start(), pool, storage, place, problem))
        return true;
    if (!problem->size)
        buffer_printf(problem, "%s",
                      is_shortage(errno)
                          ? explain_error(errno)
                          : "its keeper is gone. Start it with `crane run`, or under `crane env`");
    return false;
}

void keeper_ask_to_move(void)
{
    AUTO_BUFFER(storage);
    struct message reply;
    pthread_mutex_lock(&app.lock);
    app.moves_due++;
    pthread_mutex_unlock(&app.lock);

    pthread_mutex_lock(&app.keeper_lock);
    if (socket_send(app.keeper, &(struct message){.op = OP_MOVE_ME}))
        socket_receive(app.keeper, &storage, &reply);
    pthread_mutex_unlock(&app.keeper_lock);

    pthread_mutex_lock(&app.lock);
    app.moves_due--;
    announce_change();
    pthread_mutex_unlock(&app.lock);
}

/* The keeper frees a worker that cannot be told: one behind a cut link, or that of a killed app. */
void keeper_report_move(struct bytes left)
{
    socket_send(app.keeper,
                &(struct message){OP_MOVED, .moved = {buffer_bytes(&app.place_note), left}});
}

/* For a message that will be repeated, and so is dropped rather than wait for a stopped keeper. */
static bool offer_to_keeper(const struct message *message)
{
    return app.keeper >= 0 &&
           (!socket_is_ready(app.keeper, POLLOUT) || socket_send(app.keeper, message));
}

static void offer_to_standin(const struct message *message, int64_t *not_before)
{
    if (app.moving || now() < *not_before)
        return;
    *not_before = now() + RESCUE_INTERVAL;
    int standin = standin_start();
    if (standin >= 0) {
        socket_send(standin, message);
        private_close(standin);
    }
}

void keeper_forward(struct bytes notice)
{
    struct message message = {OP_NOTICE, .notice = {notice, text_bytes(app.control_path)}};
    if (!offer_to_keeper(&message))
        offer_to_standin(&message, &app.next_rescue);
}

void keeper_report_silence(void)
{
    struct message message = {
        OP_SILENCE, .silence = {buffer_bytes(&app.place_note), text_bytes(app.control_path)}};
    if (!app.keeper_hears_silence || !offer_to_keeper(&message))
        offer_to_standin(&message, &app.next_silence_rescue);
}

static bool is_open_on(int fd, const char *path)
{
    struct stat opened, named;
    return !fstat(fd, &opened) && !stat(path, &named) && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

static int open_fifo(const char *path)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int above_streams = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return above_streams;
}

/* This one descriptor has to be in the app's table, where the app may close or replace it. */
static void await_last_writer(const char *path)
{
    for (int fifo = -1;; poll(&(struct pollfd){fifo, POLLIN}, 1, 1000)) {
        if (!is_open_on(fifo, path) && (fifo = open_fifo(path)) < 0)
            return;
        if (!read(fifo, &(char){0}, 1)) {
            close(fifo);
            return;
        }
    }
}

/* CRIU cannot save a socket whose peer is outside the job. The keeper's goes last, as the sign. */
void keeper_detach(const char *wake)
{
    control_stop();
    private_stop(app.keeper);
    app.keeper = -1;

    pthread_mutex_unlock(&app.lock);
    await_last_writer(wake);
    pthread_mutex_lock(&app.lock);
    private_start();

    /* With no keeper, the app keeps its name and its snapshot, and `crane resume` still works. */
    AUTO_BUFFER(storage);
    AUTO_BUFFER(problem);
    struct message place;
    if (keeper_enrol(NULL, &storage, &place, &problem)) {
        buffer_clear(&app.place_note);
        buffer_add(&app.place_note, place.connect.note);
    }
    if (!control_start())
        complain("this app cannot be resumed: %s: %m", app.control_path);
}
