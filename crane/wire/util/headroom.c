#include "crane/wire/util/headroom.h"

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "crane/wire/util/bytes.h"
#include "crane/wire/util/system.h"

struct trial {
    pthread_t thread;
    pid_t id;
    sem_t ready, dismissed;
    void *block;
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

static bool has_memory(size_t size)
{
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return room != MAP_FAILED && !munmap(room, size);
}

/* A thread's first allocation may reserve an arena. That and its stack pass to a later thread. */
static void *run_trial(void *argument)
{
    struct trial *trial = argument;
    trial->id = gettid();
    trial->block = malloc(1);
    sem_post(&trial->ready);
    TEMP_FAILURE_RETRY(sem_wait(&trial->dismissed));
    return NULL;
}

static bool start_trial(struct trial *trial)
{
    sem_init(&trial->ready, 0, 0);
    sem_init(&trial->dismissed, 0, 0);
    return thread_start(&trial->thread, "crane-trial", run_trial, trial) &&
           !TEMP_FAILURE_RETRY(sem_wait(&trial->ready));
}

static void end_trial(struct trial *trial)
{
    sem_post(&trial->dismissed);
    pthread_join(trial->thread, NULL);
    free(trial->block);
    /* The kernel counts a thread against the limit for a moment after it can be joined. */
    while (!syscall(SYS_tgkill, getpid(), trial->id, 0))
        sched_yield();
}

bool has_headroom(struct headroom wanted)
{
    AUTO_FREE struct trial *trials = calloc(wanted.threads, sizeof(*trials));
    size_t count = 0;
    while (trials && count < wanted.threads && start_trial(&trials[count]))
        count++;
    bool enough =
        count == wanted.threads && has_memory(wanted.bytes) && has_descriptors(wanted.descriptors);
    int error = errno;
    while (count)
        end_trial(&trials[--count]);
    errno = error;
    return enough;
}
