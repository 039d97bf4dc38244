#include "crane/base/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void futex_await(_Atomic uint32_t *word, uint32_t seen, int64_t deadline)
{
    struct timespec until = to_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, seen, deadline == NEVER ? NULL : &until,
            NULL, FUTEX_BITSET_MATCH_ANY);
}

void futex_wake_all(_Atomic uint32_t *word)
{
    ++*word;
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

/* On the wall clock, since GCC 12's TSan does not know pthread_mutex_clocklock. */
bool mutex_lock_within(pthread_mutex_t *mutex, int64_t patience)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until = to_timespec(until.tv_sec * SECOND + until.tv_nsec + patience);
    return !pthread_mutex_timedlock(mutex, &until);
}

void fill_with_all_but_faults(sigset_t *signals)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigfillset(signals);
    for (size_t i = 0; i < sizeof(faults) / sizeof(*faults); i++)
        sigdelset(signals, faults[i]);
}

struct launch {
    const char *name;
    void *(*run)(void *);
    void *argument;
    sem_t taken;
};

/* A thread names itself, because naming another takes a descriptor. */
static void *begin_thread(void *argument)
{
    struct launch *launch = argument;
    void *(*run)(void *) = launch->run;
    argument = launch->argument;
    pthread_setname_np(pthread_self(), launch->name);
    sem_post(&launch->taken);
    return run(argument);
}

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    struct launch launch = {name, run, argument};
    sigset_t all, before;
    pthread_t started;
    sem_init(&launch.taken, 0, 0);
    fill_with_all_but_faults(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread ? thread : &started, NULL, begin_thread, &launch);
    if (!error)
        TEMP_FAILURE_RETRY(sem_wait(&launch.taken));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    sem_destroy(&launch.taken);
    if (error)
        errno = error;
    else if (!thread)
        pthread_detach(started);
    return !error;
}

void *sibling_symbol(const char *library, const char *symbol)
{
    Dl_info self;
    if (!dladdr((void *)sibling_symbol, &self))
        return NULL;
    const char *slash = strrchr(self.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%.*s%s", slash ? (int)(slash - self.dli_fname + 1) : 0,
             self.dli_fname, library);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    return handle ? dlsym(handle, symbol) : NULL;
}

bool shortcut_disabled(const char *name)
{
    const char *list = getenv("CRANE_DISABLE");
    while (list && *list) {
        size_t length = strcspn(list, ", ");
        if ((length == strlen(name) && !strncmp(list, name, length)) ||
            (length == 3 && !strncmp(list, "all", 3)))
            return true;
        list += length + (list[length] != 0);
    }
    return false;
}

bool is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == EAGAIN;
}

const char *explain_error(int error)
{
    switch (error) {
    case EMFILE:
        return "too few file descriptors are allowed. Raise `ulimit -n`";
    case ENOMEM:
        return "too little memory or address space is left. Raise `ulimit -v`";
    case EAGAIN:
        return "no thread can be started. Raise `ulimit -u` or `ulimit -v`";
    case EFBIG:
        return "the limit on file sizes is too low. Raise `ulimit -f`";
    default:
        return strerror(error);
    }
}

static bool loaded_without_stderr;
/* The preload library's, if the process has that. */
extern bool crane_began_without_stderr __attribute__((weak, visibility("default")));

__attribute__((constructor)) static void look_for_stderr(void)
{
    int error = errno;
    loaded_without_stderr = !has_stderr();
    errno = error;
}

/* A stream that was inherited, or put in place with dup2, stays open across exec. */
bool has_stderr(void)
{
    bool began_without = &crane_began_without_stderr && crane_began_without_stderr;
    return !began_without && !loaded_without_stderr && fcntl(STDERR_FILENO, F_GETFD) == 0;
}

/* A write to a broken pipe or past the limit on file sizes raises a signal, which is taken back. */
static void write_without_signals(int fd, const char *text, size_t size)
{
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    if (TEMP_FAILURE_RETRY(write(fd, text, size)) < 0 && (errno == EPIPE || errno == EFBIG)) {
        sigdelset(&signals, errno == EPIPE ? SIGXFSZ : SIGPIPE);
        sigtimedwait(&signals, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void complain(const char *format, ...)
{
    char line[1024] = "crane: ";
    size_t size = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + size, sizeof(line) - size, format, arguments);
    va_end(arguments);
    size = strlen(line);
    line[size++] = '\n';
    if (has_stderr())
        write_without_signals(STDERR_FILENO, line, size);
}

bool debugging(void)
{
    const char *value = getenv("CRANE_DEBUG");
    return value && *value && strcmp(value, "0") != 0;
}
