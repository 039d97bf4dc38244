#include "proxy/executor/sharing/roster.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "crane/base/hash.h"
#include "crane/base/private.h"

/* Part of the file's name, so that releases with other layouts never meet in one. */
#define LAYOUT 1
#define MAX_MEMBERS 512

struct member {
    pthread_mutex_t life;
    _Atomic bool is_present;
    _Atomic int32_t priority;
    _Atomic int64_t claimed_until;
};

struct roster {
    _Atomic uint32_t generation; /* zero until the mutexes have been made */
    _Atomic uint32_t count;      /* no member has ever been beyond this */
    _Alignas(64) struct member members[MAX_MEMBERS];
};

static void initialise(struct roster *roster)
{
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    for (size_t i = 0; i < MAX_MEMBERS; i++)
        pthread_mutex_init(&roster->members[i].life, &robust);
    pthread_mutexattr_destroy(&robust);
    roster->generation = 1;
}

/* The blocks are allocated, since a full disk would otherwise show as a SIGBUS. */
static long map_file(void *path)
{
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return 0;
    struct roster *roster = MAP_FAILED;
    if (!flock(file, LOCK_EX) && !posix_fallocate(file, 0, sizeof(*roster)))
        roster = mmap(NULL, sizeof(*roster), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (roster != MAP_FAILED && !roster->generation)
        initialise(roster);
    /* The mapping would keep the lock. */
    flock(file, LOCK_UN);
    close(file);
    return roster == MAP_FAILED ? 0 : (long)roster;
}

static bool take(struct member *member)
{
    int error = pthread_mutex_trylock(&member->life);
    return !error || (error == EOWNERDEAD && !pthread_mutex_consistent(&member->life));
}

static void vacate(struct roster *roster, struct member *member)
{
    member->claimed_until = 0;
    if (atomic_exchange(&member->is_present, false))
        roster->generation++;
    pthread_mutex_unlock(&member->life);
}

/* Hosts may each be shown one GPU of several, which only its own identifiers then tell apart. */
static uint64_t device_key(const struct device *device)
{
    AUTO_BUFFER(identifier);
    if (device->type & CL_DEVICE_TYPE_CPU ||
        (READ_INFO(&identifier, clGetDeviceInfo, device->id, CL_DEVICE_UUID_KHR) &&
         READ_INFO(&identifier, clGetDeviceInfo, device->id, CL_DEVICE_PCI_BUS_INFO_KHR)))
        buffer_add_word(&identifier, device->position);
    buffer_add(&identifier, text_bytes(device->identity));
    return XXH3_64bits(identifier.data, identifier.size);
}

bool roster_join(struct membership *membership, const char *prefix, const struct device *device,
                 int64_t priority)
{
    AUTO_BUFFER(path);
    buffer_printf(&path, "%s-%d-%016zx", prefix, LAYOUT, (size_t)device_key(device));
    struct roster *roster = path.failed ? NULL : (void *)private_call(map_file, path.data);
    for (uint32_t i = 0; roster && i < MAX_MEMBERS; i++) {
        struct member *member = &roster->members[i];
        if (!take(member))
            continue;
        for (uint32_t count = roster->count; count <= i;)
            atomic_compare_exchange_weak(&roster->count, &count, i + 1);
        member->claimed_until = 0;
        member->priority = (int32_t)priority;
        member->is_present = true;
        roster->generation++;
        *membership = (struct membership){roster, member};
        return true;
    }
    if (roster)
        munmap(roster, sizeof(*roster));
    return false;
}

void roster_leave(struct membership *membership)
{
    vacate(membership->roster, membership->own);
    munmap(membership->roster, sizeof(*membership->roster));
}

bool roster_has_changed(const struct membership *membership)
{
    return membership->roster->generation != membership->generation;
}

void roster_look(struct membership *membership, bool *has_above, bool *has_below)
{
    struct roster *roster = membership->roster;
    int32_t own = membership->own->priority;
    membership->generation = roster->generation;
    for (size_t i = 0; i < MIN(roster->count, MAX_MEMBERS); i++) {
        struct member *member = &roster->members[i];
        if (!member->is_present || member->priority == own)
            continue;
        if (take(member))
            vacate(roster, member);
        else
            *(member->priority > own ? has_above : has_below) = true;
    }
}

void roster_claim(struct membership *membership, int64_t until)
{
    atomic_store_explicit(&membership->own->claimed_until, until, memory_order_relaxed);
}

int64_t roster_claimed_until(const struct membership *membership)
{
    const struct roster *roster = membership->roster;
    int64_t until = 0;
    for (size_t i = 0; i < MIN(roster->count, MAX_MEMBERS); i++) {
        const struct member *member = &roster->members[i];
        if (member->priority > membership->own->priority)
            until = MAX(until, member->claimed_until);
    }
    return until;
}
