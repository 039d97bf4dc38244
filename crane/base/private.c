#include "crane/base/private.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "crane/base/list.h"
#include "crane/base/system.h"

/* For short tasks, a listener and one connection. An app that hits a limit later still answers. */
#define RESIDENT_THREADS 3

struct task {
    struct node node;
    long (*function)(void *);
    void *argument;
    bool blocks;
    long result;
    int error;
    sem_t done;
};

#define BLANK_POOL {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

static struct pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list tasks;
    unsigned threads;
    unsigned free_threads; /* those that are not in a blocking task. There is always one */
    _Atomic bool started;
} pool = BLANK_POOL;

static bool separate;
static _Thread_local bool inside;

/* ThreadSanitizer knows a descriptor by its number alone, and would see races between tables. */
extern void __tsan_init(void) __attribute__((weak, visibility("default"))); /* NOLINT */

static void *serve(void *unused);

static bool add_thread(void *(*run)(void *))
{
    bool added = thread_start(NULL, "crane-files", run, NULL);
    pool.threads += added;
    pool.free_threads += added;
    return added;
}

static void run_task(struct task *task)
{
    if (task->blocks && pool.free_threads == 1 && !add_thread(serve)) {
        task->result = -1;
        task->error = EAGAIN;
        return;
    }
    pool.free_threads -= task->blocks;
    pthread_mutex_unlock(&pool.lock);
    errno = task->error;
    task->result = task->function(task->argument);
    task->error = errno;
    pthread_mutex_lock(&pool.lock);
    pool.free_threads += task->blocks;
}

static void *serve(void *unused)
{
    inside = true;
    pthread_mutex_lock(&pool.lock);
    while (pool.started) {
        struct task *task = list_first(&pool.tasks, struct task);
        if (task) {
            list_remove(&pool.tasks, &task->node);
            run_task(task);
            sem_post(&task->done);
        } else if (pool.threads > RESIDENT_THREADS && pool.free_threads > 2) {
            break;
        } else {
            pthread_cond_wait(&pool.changed, &pool.lock);
        }
    }
    pool.threads--;
    pool.free_threads--;
    pthread_cond_broadcast(&pool.changed);
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

/* What is meant for a standard stream must not reach a socket. On these descriptors it fails. */
static void fill_standard_streams(void)
{
    int fd;
    do
        fd = open("/", O_PATH | O_CLOEXEC);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

/* It keeps none of the app's streams, or their readers would not see them close. */
static void *serve_first(void *unused)
{
    separate = !__tsan_init && !syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE);
    fill_standard_streams();
    pthread_mutex_lock(&pool.lock);
    while (pool.threads < RESIDENT_THREADS && add_thread(serve))
        continue;
    pthread_mutex_unlock(&pool.lock);
    return serve(unused);
}

static void forget_threads(void)
{
    pool = (struct pool)BLANK_POOL;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}

/* A signal handler that interrupted the lock's owner could not exit. */
static sigset_t lock_pool(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&pool.lock);
    return before;
}

static void unlock_pool(const sigset_t *mask)
{
    pthread_mutex_unlock(&pool.lock);
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

bool private_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    sigset_t mask = lock_pool();
    if (!pool.started)
        pool.started = add_thread(serve_first);
    unlock_pool(&mask);
    return pool.started;
}

void private_stop(int last)
{
    if (!separate)
        private_close(last);
    sigset_t mask = lock_pool();
    pool.started = false;
    pthread_cond_broadcast(&pool.changed);
    while (pool.threads)
        pthread_cond_wait(&pool.changed, &pool.lock);
    unlock_pool(&mask);
}

bool private_is_separate(void)
{
    return separate;
}

static long submit(long (*function)(void *), void *argument, bool blocks)
{
    if (inside || !pool.started)
        return function(argument);
    struct task task = {
        .function = function, .argument = argument, .blocks = blocks, .error = errno};
    sem_init(&task.done, 0, 0);
    sigset_t mask = lock_pool();
    list_append(&pool.tasks, &task.node);
    pthread_cond_signal(&pool.changed);
    unlock_pool(&mask);
    while (sem_wait(&task.done))
        continue;
    sem_destroy(&task.done);
    errno = task.error;
    return task.result;
}

long private_call(long (*function)(void *), void *argument)
{
    return submit(function, argument, false);
}

long private_call_blocking(long (*function)(void *), void *argument)
{
    return submit(function, argument, true);
}

static long close_descriptor(void *fd)
{
    return close(*(int *)fd);
}

void private_close(int fd)
{
    int error = errno;
    if (fd >= 0)
        private_call(close_descriptor, &fd);
    errno = error;
}
