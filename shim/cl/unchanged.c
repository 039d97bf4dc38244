#include "shim/cl/unchanged.h"

#include "crane/wire/chunk_hash.h"
#include "shim/queue/hold.h"
#include "shim/queue/reads.h"
#include "shim/remote/connection.h"

#define WORTH_HASHING (4 * (size_t)CHUNK_SIZE)
#define LONGEST_REST 64

/* Hashing is wasted on memory that changes all over, so each such try doubles the rest. */
struct backoff {
    unsigned rest, length;
};

struct unchanged {
    /* As of this stamp, the shadow has the device's bytes in this range, and these are the hashes
     * of the device's chunks, or zeros. */
    uint64_t stamp;
    size_t start, end;
    XXH128_hash_t *hashes;

    size_t compared; /* by the last map */
    struct backoff reads, writes;
};

static bool is_due(struct backoff *backoff)
{
    bool due = !backoff->rest;
    backoff->rest -= !due;
    return due;
}

static void note_saving(struct backoff *backoff, size_t sent, size_t size)
{
    backoff->length = sent > size / 4 * 3 ? MIN(2 * backoff->length + 1, LONGEST_REST) : 0;
    backoff->rest = backoff->length;
}

static size_t chunk_count(cl_mem root)
{
    return root->size / CHUNK_SIZE;
}

static bool is_worth_hashing(struct mapped_range range)
{
    return connection_is_remote(app.connection) && range.end - range.start >= WORTH_HASHING;
}

uint64_t unchanged_stamp(const struct command *command, cl_mem root)
{
    if (!app.skips_unchanged || connection_passes_pointers(app.connection) || is_image(root) ||
        !queue_in_order(command->queue) || command_must_be_held(command))
        return 0;
    list_for_each (struct _cl_command_queue, queue, &app.queues) {
        if (queue->context == root->context &&
            (queue->held.first || queue->segmenting ||
             (queue != command->queue && !queue_seems_idle(queue))))
            return 0;
    }
    if (!root->unchanged && !(root->unchanged = calloc(1, sizeof(*root->unchanged))))
        return 0;
    app.counts_writes = true;
    return 1 + write_count(root);
}

/* Forgets whatever is from before this stamp. */
static struct unchanged *as_of(cl_mem root, uint64_t stamp)
{
    struct unchanged *known = root->unchanged;
    if (known->stamp != stamp) {
        free(known->hashes);
        known->hashes = NULL;
        known->start = known->end = 0;
        known->stamp = stamp;
    }
    return known;
}

static void add_range(struct unchanged *known, struct mapped_range range)
{
    bool touches = range.start <= known->end && range.end >= known->start;
    known->start = touches ? MIN(known->start, range.start) : range.start;
    known->end = touches ? MAX(known->end, range.end) : range.end;
}

/* The app's own memory may have been changed without a mapping, so that is always compared. */
bool unchanged_begin_map(struct command *command, struct mapped_range range)
{
    uint64_t stamp = unchanged_stamp(command, range.root);
    struct unchanged *known = stamp ? as_of(range.root, stamp) : range.root->unchanged;
    if (stamp && !range.root->host && range.start >= known->start && range.end <= known->end)
        return true;
    if (!known || !is_worth_hashing(range))
        return false;
    if (known->compared)
        note_saving(&known->reads, range.root->mapped_bytes, known->compared);
    command->skips_known = is_due(&known->reads);
    known->compared = command->skips_known ? range.end - range.start : 0;
    range.root->mapped_bytes = 0;
    return false;
}

static size_t first_chunk(struct mapped_range range)
{
    return (range.start + CHUNK_SIZE - 1) / CHUNK_SIZE;
}

static XXH128_hash_t hash_at(struct mapped_range range, size_t chunk)
{
    return chunk_hash(app.hash_seed, range.host + (chunk * CHUNK_SIZE - range.start));
}

static bool has_hashes(struct unchanged *known, cl_mem root)
{
    return known->hashes || (known->hashes = calloc(chunk_count(root), sizeof(*known->hashes)));
}

void unchanged_end_map(const struct command *command, struct mapped_range range, uint64_t stamp,
                       bool will_write)
{
    if (!stamp || stamp != unchanged_stamp(command, range.root))
        return;
    struct unchanged *known = as_of(range.root, stamp);
    add_range(known, range);
    if (!will_write || !command->blocking || !is_worth_hashing(range) || known->writes.rest ||
        !has_hashes(known, range.root))
        return;
    for (size_t chunk = first_chunk(range); chunk < range.end / CHUNK_SIZE; chunk++)
        known->hashes[chunk] = hash_at(range, chunk);
}

static void add_run(struct buffer *runs, size_t start, size_t end)
{
    if (runs->size && word_at(buffer_bytes(runs), runs->size / sizeof(uint64_t) - 1) == start) {
        runs->size -= sizeof(uint64_t);
    } else {
        buffer_add_word(runs, start);
    }
    buffer_add_word(runs, end);
}

void unchanged_find_runs(const struct command *command, struct mapped_range range,
                         struct buffer *runs)
{
    uint64_t stamp = unchanged_stamp(command, range.root);
    struct unchanged *known = stamp ? as_of(range.root, stamp) : NULL;
    /* A read that has yet to land there is part of what the app means to write. */
    struct host_box host = host_range(range.host, range.end - range.start);
    bool compares = known && is_worth_hashing(range) && !reads_find(&host, NULL) &&
                    is_due(&known->writes) && has_hashes(known, range.root);
    size_t sent = 0, comparable = 0;
    for (size_t start = range.start, end; start < range.end; start = end) {
        size_t chunk = start / CHUNK_SIZE;
        end = known && known->hashes ? MIN((chunk + 1) * CHUNK_SIZE, range.end) : range.end;
        XXH128_hash_t before = {0}, after = {0};
        if (known && known->hashes && chunk < chunk_count(range.root)) {
            before = known->hashes[chunk];
            if (compares && end - start == CHUNK_SIZE)
                after = hash_at(range, chunk);
            known->hashes[chunk] = after;
        }
        bool is_comparable = before.low64 && after.low64;
        comparable += is_comparable;
        if (is_comparable && XXH128_isEqual(before, after))
            continue;
        sent += is_comparable;
        add_run(runs, start, end);
    }
    if (comparable)
        note_saving(&known->writes, sent * CHUNK_SIZE, comparable * CHUNK_SIZE);
}

void unchanged_end_unmap(struct mapped_range range, uint64_t stamp, size_t count)
{
    struct unchanged *known = range.root->unchanged;
    count *= 2; /* when each is enqueued, and when it is sent */
    if (!stamp || known->stamp != stamp || stamp + count != 1 + write_count(range.root))
        return;
    known->stamp += count;
    add_range(known, range);
}

void unchanged_free(cl_mem root)
{
    if (root->unchanged)
        free(root->unchanged->hashes);
    free(root->unchanged);
}
