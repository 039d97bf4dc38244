/* Clocks, threads, switches and sibling libraries. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The wheel is built with the headers of glibc 2.28 and Linux 4.18. */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE (1U << 1)
#endif

#define EXPORTED __attribute__((visibility("default")))

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

/* Deadlines are nanoseconds on this clock. */
static inline int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline pid_t thread_id(void)
{
    return (pid_t)syscall(SYS_gettid);
}

static inline struct timespec to_timespec(int64_t nanoseconds)
{
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

/* Sleeps unless the word has changed from `seen`. It may return early. */
void futex_await(_Atomic uint32_t *word, uint32_t seen, int64_t deadline);
/* Changes the word, and wakes all who sleep on it. */
void futex_wake_all(_Atomic uint32_t *word);

bool mutex_lock_within(pthread_mutex_t *mutex, int64_t patience);

static inline bool mutex_lock_soon(pthread_mutex_t *mutex)
{
    return mutex_lock_within(mutex, SECOND);
}

/* A blocked fault kills at once, where a handler might have mended it, or had something to save. */
void fill_with_all_but_faults(sigset_t *signals);

/* The thread blocks those signals, which are the app's. It is detached if `thread` is NULL. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/*
 * Looks a symbol up in another of Crane's libraries, which is loaded privately and for good.
 * dlerror has the reason for a failure.
 */
void *sibling_symbol(const char *library, const char *symbol);

/* Whether CRANE_DISABLE, a list with commas, names the shortcut or says "all". */
bool shortcut_disabled(const char *name);

/* Whether the process has run out of descriptors, memory or threads. */
bool is_shortage(int error);
/* Like strerror, but names the resource limit that is the likely cause. */
const char *explain_error(int error);

/* False if descriptor 2 is closed, or is some file of the app's that only took its number. */
bool has_stderr(void);
/* One line on stderr, if there is one. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

#define debug(...) (debugging() ? complain(__VA_ARGS__) : (void)0)
bool debugging(void);
