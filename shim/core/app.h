/*
 * All of the shim's state. One lock guards it, and is dropped only to wait. A forked child starts
 * again from a blank copy.
 *
 * Lock order: app.lock, app.loan_lock, then a direct executor's. The app's callbacks run with no
 * lock held.
 */
#pragma once

#include "crane/base/addresses.h"
#include "crane/base/list.h"
#include "crane/base/map.h"
#include "crane/base/opencl.h"
#include "crane/base/system.h"
#include "crane/wire/codec.h"
#include "shim/core/answers.h"

/* A destination that is catching up replays so many commands for each that the app sends. */
#define CATCH_UP_RATIO 4

/* Set by a migrator, for as long as it is connected. */
struct pace {
    bool shallow, hold_builds;
    unsigned throttle; /* percent of the time */
    unsigned commands, window;
    int64_t since;
    /* While a destination is catching up, the app sends only the commands that it has earned. */
    bool follows;
    int64_t credit;
};

/* What the app notices of a move. See pace.h. */
struct stalls {
    int64_t began, longest, held;
    bool open; /* from the commit until a thread has had a result */
};

struct callbacks {
    struct list due, running;
    uint64_t last_serial;
    unsigned spare_threads;
    struct map overruns; /* counts, by function */
    bool has_overrun;
};

/* While there is a journal, the records that a replay needs outlive their objects. */
struct retention {
    uint64_t mark;    /* the latest one's number, or zero to retain nothing */
    uint64_t last_id; /* at that mark */
    size_t size;      /* of the retired records */
};

struct app {
    pthread_mutex_t lock;
    /*
     * A futex, for anything that somebody might wait for. A condition variable would not do: its
     * broadcast can block on a waiter that a signal handler has taken away for good.
     */
    _Atomic uint32_t changes;
    bool awaited;

    /* supervisor.c */
    int supervisor;
    pthread_mutex_t supervisor_lock;
    char *supervisor_path, *python, *control_path;
    struct buffer note;
    int64_t next_rescue, next_silence_rescue;
    bool supervisor_hears_silence; /* one of the first release would hang up at such a message */
    int64_t host_timeout;          /* zero for none */

    /* session.c and app.c */
    bool started;
    _Atomic int connection_sockets[4]; /* each plus one. The lock does not guard these */
    uint64_t migrate_every, calls;
    unsigned moves_due; /* new calls wait for these, or other threads would run ahead */
    /* The shortcuts that are on. */
    bool streams, eager, shares_host_memory, returns_early, skips_unchanged;

    /* platform.c */
    struct answers capabilities;
    struct map device_queries; /* a record of each that the app has made */
    cl_uint device_count;
    bool pooled;

    /* object.c */
    struct map handles; /* every live object, by address */
    struct map by_id;   /* those with a record */
    struct list records;
    uint64_t last_id, last_serial;
    struct buffer released; /* ids that the executor has yet to hear of */
    uint64_t device_bytes;
    struct retention retention;

    /* connection.c. There is no connection while the app is suspended. */
    struct connection *connection;
    struct buffer location_note;
    struct list requests; /* on any connection, so that they outlast a recovery */
    uint64_t last_tag;
    struct map validated;
    cl_int late_error;
    /* A sender that waits for room halfway through a message cannot drop the lock, but lends it. */
    pthread_mutex_t loan_lock;
    bool lock_is_lent;

    /* loss.c. While the app is recovering, it keeps the connection that it has lost. */
    bool lost, recovering, waiting;

    /* journal.c */
    struct journal *journal;
    char *journal_folder; /* NULL unless the app is to be protected */
    uint64_t journal_limit, marks;
    bool said_unprotected;

    /* call.c and control.c */
    unsigned busy;        /* calls that have passed the gate */
    unsigned building;    /* those among them that wait for a compiler */
    int64_t closed_until; /* zero while the gate is open */
    uint64_t pause;       /* the number of the latest */
    bool moving, marking;
    int control_listener;
    pthread_t acceptor;
    _Atomic unsigned controllers;
    struct pace pace;
    struct stalls stalls;

    /* queue.c, event.c and hold.c */
    struct list queues;
    uint64_t used_devices;  /* a bit for each that has ever had a queue */
    struct map unreported;  /* events of commands that have been sent, by id */
    void *reads;            /* those among them that fill host memory: see reads.c */
    struct list outlasting; /* events of markers that have yet to be sent */
    struct list ready;      /* held commands that nothing holds back any more */
    bool releasing;
    cl_event early; /* see early.h: the latest such write, until it is reported */

    /* unchanged.c */
    bool counts_writes;
    uint64_t upsets; /* failures and moves, after which any memory may be other than was thought */
    uint64_t launches; /* each of which may have written all SVM */
    uint64_t hash_seed;

    /* allocation.c and coherence.c */
    struct answers pointer_answers; /* apart from the capabilities, which are a worker's own */
    struct address_set allocations;
    uintptr_t next_address;
    struct record *address_in_value;
    struct list coherent; /* the allocations that the host uses with no mapping */
    size_t stale;         /* those among them that the device may have written since */
    bool coheres_all;     /* the coarse-grain shortcut is off */
    bool is_cohering;     /* one thread at a time */

    /* variables.c */
    struct list variables;

    /* callback.c */
    struct callbacks callbacks;
    struct list *release_callbacks; /* set while the app releases something */
    pthread_cond_t callback_due;

    /* binary.c */
    bool warned_of_binary;

    /* trace.c */
    int trace;
    struct buffer trace_lines;
};

extern struct app app;

static inline uint64_t new_id(void)
{
    return ++app.last_id;
}

static inline void announce_change(void)
{
    if (!app.awaited)
        return;
    app.awaited = false;
    futex_wake_all(&app.changes);
}

void app_reset_in_child(void);
void app_close_on_fork(int socket);
void app_forget_socket(int socket);
