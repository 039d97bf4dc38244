#include "shim/migration/detach.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "crane/base/private.h"
#include "shim/migration/control.h"
#include "shim/remote/journal.h"
#include "shim/remote/supervisor.h"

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

/* CRIU cannot save a socket whose peer is outside the job. The supervisor's goes last, as the sign.
 */
void detach(const char *wake)
{
    control_stop();
    journal_drop(NULL);
    private_stop(app.supervisor);
    app.supervisor = -1;

    pthread_mutex_unlock(&app.lock);
    await_last_writer(wake);
    pthread_mutex_lock(&app.lock);
    private_start();

    /* With no supervisor, the app keeps its name and its snapshot, and `crane resume` still works.
     */
    AUTO_BUFFER(storage);
    AUTO_BUFFER(problem);
    struct message location;
    if (supervisor_enrol(NULL, &storage, &location, &problem)) {
        buffer_clear(&app.location_note);
        buffer_add(&app.location_note, location.connect.note);
    }
    if (!control_start())
        complain("this app cannot be resumed: %s: %m", app.control_path);
}
