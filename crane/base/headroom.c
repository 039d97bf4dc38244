#include "crane/base/headroom.h"

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "crane/base/bytes.h"
#include "crane/base/system.h"

/* The address space that malloc reserves for a thread, if it can. */
#define ARENA_SIZE ((size_t)64 << 20)
/* Drivers abort when a small allocation fails, and so does libzmq in a handshake. */
#define RESERVE ((size_t)4 << 20)

struct trial {
    pthread_t thread;
    pid_t id;
    sem_t dismissed;
};

static bool has_descriptors(size_t wanted)
{
    AUTO_FREE int *fds = calloc(wanted, sizeof(*fds));
    size_t count = 0;
    while (fds && count < wanted && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
    return count == wanted;
}

static bool has_memory(struct headroom wanted)
{
    size_t size = wanted.bytes + wanted.threads * ARENA_SIZE;
    void *room = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return false;
    bool usable = !mprotect(room, wanted.bytes, PROT_READ | PROT_WRITE);
    munmap(room, size);
    return usable;
}

static void *run_trial(void *argument)
{
    struct trial *trial = argument;
    trial->id = thread_id();
    TEMP_FAILURE_RETRY(sem_wait(&trial->dismissed));
    return NULL;
}

static bool start_trial(struct trial *trial)
{
    sem_init(&trial->dismissed, 0, 0);
    return thread_start(&trial->thread, "crane-trial", run_trial, trial);
}

static void end_trial(struct trial *trial)
{
    sem_post(&trial->dismissed);
    pthread_join(trial->thread, NULL);
    /* The kernel counts a thread against the limit for a moment after it can be joined. */
    while (!syscall(SYS_tgkill, getpid(), trial->id, 0))
        sched_yield();
}

bool has_headroom(struct headroom wanted)
{
    /* The C library keeps the stacks of threads, so a hopeless trial must not start any. */
    if (!has_memory(wanted))
        return false;
    AUTO_FREE struct trial *trials = calloc(wanted.threads, sizeof(*trials));
    size_t count = 0;
    while (trials && count < wanted.threads && start_trial(&trials[count]))
        count++;
    bool enough =
        count == wanted.threads && has_memory(wanted) && has_descriptors(wanted.descriptors);
    int error = errno;
    while (count)
        end_trial(&trials[--count]);
    errno = error;
    return enough;
}

bool can_spare(size_t size)
{
    return has_memory((struct headroom){.bytes = size + RESERVE});
}
