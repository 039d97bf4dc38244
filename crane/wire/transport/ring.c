#include "crane/wire/transport/ring.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "crane/base/system.h"

#define MAPPED_SIZE (RING_FILE_SIZE + RING_SIZE)

/* Futex bit sets: which of a doorbell's sleepers a wake is for. */
#define BACKGROUND 1
#define FOREGROUND 2

bool ring_files_create(struct ring_files *files)
{
    const size_t total = 2 * RING_FILE_SIZE;
    struct rlimit limit = {RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    *files = (struct ring_files){
        .size = MIN(total, limit.rlim_cur / RING_HEADER_SIZE * RING_HEADER_SIZE)};
    if (!files->size) {
        errno = EFBIG;
        return false;
    }
    while (files->count * files->size < total) {
        int file = memfd_create("crane-channel", MFD_CLOEXEC);
        if (file >= 0)
            files->fds[files->count++] = file;
        if (file < 0 || ftruncate(file, (off_t)files->size)) {
            ring_files_close(files);
            return false;
        }
    }
    return true;
}

bool ring_files_measure(struct ring_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        struct stat status;
        if (fstat(files->fds[i], &status) || (i && (size_t)status.st_size != files->size))
            return false;
        files->size = (size_t)status.st_size;
    }
    return files->size <= 2 * RING_FILE_SIZE && files->count * files->size >= 2 * RING_FILE_SIZE;
}

void ring_files_close(struct ring_files *files)
{
    while (files->count)
        close(files->fds[--files->count]);
}

static bool map_span(char *address, const struct ring_files *files, size_t offset, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        size_t index = (offset + done) / files->size, within = (offset + done) % files->size;
        part = MIN(size - done, files->size - within);
        if (mmap(address + done, part, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 files->fds[index], (off_t)within) == MAP_FAILED)
            return false;
    }
    return true;
}

bool ring_map(struct ring *ring, const struct ring_files *files, size_t offset)
{
    char *base = mmap(NULL, MAPPED_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return false;
    if (!map_span(base, files, offset, RING_FILE_SIZE) ||
        !map_span(base + RING_FILE_SIZE, files, offset + RING_HEADER_SIZE, RING_SIZE)) {
        munmap(base, MAPPED_SIZE);
        return false;
    }
    madvise(base, MAPPED_SIZE, MADV_DONTFORK);
    *ring = (struct ring){(struct ring_header *)base, base + RING_HEADER_SIZE, -1, -1};
    ring->space_doorbell = &ring->header->space_doorbell;
    return true;
}

void ring_unmap(struct ring *ring)
{
    if (ring->header)
        munmap(ring->header, MAPPED_SIZE);
}

static void wake(_Atomic uint32_t *doorbell, int fd, int sleepers, uint32_t which)
{
    if (fd >= 0) {
        eventfd_write(fd, 1);
        return;
    }
    atomic_fetch_add(doorbell, 1);
    syscall(SYS_futex, doorbell, FUTEX_WAKE_BITSET, sleepers, NULL, NULL, which);
}

static void sleep_on(_Atomic uint32_t *doorbell, uint32_t seen, uint32_t which, int64_t deadline)
{
    struct timespec until = to_timespec(deadline);
    syscall(SYS_futex, doorbell, FUTEX_WAIT_BITSET, seen, deadline == NEVER ? NULL : &until, NULL,
            which);
}

void ring_notify(struct ring *ring, bool urgent)
{
    uint32_t reader_state = atomic_load(&ring->header->reader_state);
    do {
        if (reader_state == READER_AWAKE || (reader_state == READER_DOZING && !urgent))
            return;
    } while (
        !atomic_compare_exchange_weak(&ring->header->reader_state, &reader_state, READER_AWAKE));
    if (reader_state == READER_SPINNING)
        atomic_fetch_add(&ring->header->data_doorbell, 1);
    else
        wake(&ring->header->data_doorbell, ring->data_fd, 1,
             reader_state == READER_WAITING ? FOREGROUND : BACKGROUND);
}

void ring_publish(struct ring *ring, uint64_t head, bool urgent)
{
    ring_set_head(ring, head);
    ring_notify(ring, urgent);
}

void ring_wait_for_space(struct ring *ring, size_t size, int64_t deadline)
{
    uint32_t doorbell = atomic_load(&ring->header->space_doorbell);
    if (ring_head(ring) - ring_tail(ring) > RING_SIZE - size)
        sleep_on(&ring->header->space_doorbell, doorbell, BACKGROUND, deadline);
}

void ring_consume(struct ring *ring, uint64_t tail)
{
    uint64_t before = atomic_exchange(&ring->header->tail, tail);
    if (before / RING_STEP != tail / RING_STEP)
        wake(ring->space_doorbell, ring->space_fd, INT_MAX, BACKGROUND);
}

void ring_wait_for_data(struct ring *ring, uint32_t doorbell, enum reader_state as,
                        int64_t deadline)
{
    sleep_on(&ring->header->data_doorbell, doorbell, as == READER_WAITING ? FOREGROUND : BACKGROUND,
             deadline);
}

void ring_nudge(struct ring *ring)
{
    wake(&ring->header->data_doorbell, ring->data_fd, 1, BACKGROUND);
}

void ring_wake_all(struct ring *ring)
{
    wake(&ring->header->data_doorbell, ring->data_fd, INT_MAX, FUTEX_BITSET_MATCH_ANY);
    wake(&ring->header->space_doorbell, -1, INT_MAX, FUTEX_BITSET_MATCH_ANY);
}
