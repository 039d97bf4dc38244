/*
 * A byte stream from one writer to one reader, in memory that two processes may share.
 *
 * Positions count bytes from the start of the stream, and never wrap. The data is mapped twice in
 * a row, so any span of it is contiguous. A side makes a system call only when the other has said
 * that it sleeps.
 */
#pragma once

#include <stdatomic.h>

#include "crane/base/bytes.h"

#define RING_SIZE ((size_t)4 << 20)
/* The most that is written, or read in place, at once. A writer hears of space in these steps. */
#define RING_STEP (RING_SIZE / 4)
/* A whole number of pages on any system. */
#define RING_HEADER_SIZE ((size_t)64 << 10)
#define RING_FILE_SIZE (RING_HEADER_SIZE + RING_SIZE)

/* What the reader asks of the writer. */
enum reader_state {
    READER_ASLEEP,   /* wake a background thread for anything */
    READER_DOZING,   /* it will look again shortly, so only for what is urgent */
    READER_WAITING,  /* wake the thread that waits for a reply, for anything */
    READER_AWAKE,    /* nothing: it will look again before it sleeps */
    READER_SPINNING, /* ring the doorbell for anything, with no system call */
};

struct ring_header {
    _Alignas(64) _Atomic uint64_t head;
    _Alignas(64) _Atomic uint64_t tail;
    _Alignas(64) _Atomic uint32_t reader_state;
    _Atomic uint32_t data_doorbell;
    _Atomic uint32_t space_doorbell;
    /* See spin.h. */
    _Atomic uint32_t may_spin, reader_cpu;
};

struct ring {
    struct ring_header *header;
    char *data;
    /* Eventfds that stand in for the doorbells when that side is a bridge, which polls; else -1. */
    int data_fd, space_fd;
    /* The header's, unless the writer is a thread that sleeps on another ring. */
    _Atomic uint32_t *space_doorbell;
};

/* The memory of two rings. It is one file, unless RLIMIT_FSIZE has it cut into equal parts. */
struct ring_files {
    int fds[2 * RING_FILE_SIZE / RING_HEADER_SIZE];
    size_t count, size;
};

bool ring_files_create(struct ring_files *files);
/* Sets the size of files that came from another process, and checks that they are large enough. */
bool ring_files_measure(struct ring_files *files);
void ring_files_close(struct ring_files *files);

bool ring_map(struct ring *ring, const struct ring_files *files, size_t offset);
void ring_unmap(struct ring *ring);

static inline uint64_t ring_head(const struct ring *ring)
{
    return atomic_load(&ring->header->head);
}

static inline uint64_t ring_tail(const struct ring *ring)
{
    return atomic_load(&ring->header->tail);
}

static inline char *ring_at(const struct ring *ring, uint64_t position)
{
    return ring->data + position % RING_SIZE;
}

/* The writer's side. To publish is to set the head, and then to notify. */
static inline void ring_set_head(struct ring *ring, uint64_t head)
{
    atomic_store(&ring->header->head, head);
}

void ring_publish(struct ring *ring, uint64_t head, bool urgent);
void ring_notify(struct ring *ring, bool urgent);
void ring_wait_for_space(struct ring *ring, size_t size, int64_t deadline);

static inline bool ring_reader_sleeps(const struct ring *ring)
{
    return atomic_load(&ring->header->reader_state) == READER_ASLEEP;
}

/*
 * The reader's side. To sleep: take the doorbell, set the reader's state, look at the head once
 * more, and wait on the doorbell. The store and the load pair with those in ring_publish, so one of
 * the two sides always sees the other.
 */
void ring_consume(struct ring *ring, uint64_t tail);

static inline uint32_t ring_doorbell(const struct ring *ring)
{
    return atomic_load(&ring->header->data_doorbell);
}

static inline void ring_set_reader_state(struct ring *ring, enum reader_state state)
{
    atomic_store(&ring->header->reader_state, state);
}

void ring_wait_for_data(struct ring *ring, uint32_t doorbell, enum reader_state as,
                        int64_t deadline);

/* Wakes one background reader, whatever the reader's state. */
void ring_nudge(struct ring *ring);
/* Wakes every sleeper on both sides. */
void ring_wake_all(struct ring *ring);
