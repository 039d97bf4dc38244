#include "crane/wire/util/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t deadline)
{
    if (deadline == NEVER)
        return !pthread_cond_wait(cond, mutex);
    struct timespec until = to_timespec(deadline);
    return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until) != ETIMEDOUT;
}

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
bool mutex_lock_soon(pthread_mutex_t *mutex)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    return !pthread_mutex_timedlock(mutex, &until);
}

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t started;
    bool ok = !pthread_create(&started, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!ok)
        return false;
    pthread_setname_np(started, name);
    if (thread)
        *thread = started;
    else
        pthread_detach(started);
    return true;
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
    void *address = handle ? dlsym(handle, symbol) : NULL;
    if (!address)
        complain("%s. Install Crane again.", dlerror());
    return address;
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

void complain(const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "crane: %s\n", line);
}

bool debugging(void)
{
    const char *value = getenv("CRANE_DEBUG");
    return value && *value && strcmp(value, "0") != 0;
}
