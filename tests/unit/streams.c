/* streams CASE SEED: the ring, and the resumable stream that mirrors it over a lossy link. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>

#include "crane/base/system.h"
#include "crane/wire/bridge/mirror.h"

#define TOTAL (6 * RING_SIZE + 12345)
#define LINK_SLOTS 8
#define LANES 3

static size_t random_up_to(unsigned *seed, size_t most)
{
    size_t size = (size_t)rand_r(seed) >> rand_r(seed) % 28;
    return most ? 1 + size % most : 0;
}

static char byte_at(uint64_t position)
{
    return (char)(position * 0x9e3779b97f4a7c15 >> 56);
}

static void open_channel(struct channel *channel)
{
    struct ring_files files;
    assert(ring_files_create(&files) && channel_init(channel, &files, false));
    ring_files_close(&files);
}

/* Both return whether they got anywhere. */
static bool produce(struct ring *ring, unsigned *seed)
{
    uint64_t head = ring_head(ring), room = ring_tail(ring) + RING_SIZE - head;
    size_t size = random_up_to(seed, MIN(room, TOTAL - head));
    /* A span that crosses the end of the ring is written as one. */
    char *span = ring_at(ring, head);
    for (size_t i = 0; i < size; i++)
        span[i] = byte_at(head + i);
    ring_publish(ring, head + size, true);
    return size;
}

static bool consume(struct ring *ring, unsigned *seed)
{
    uint64_t tail = ring_tail(ring);
    size_t size = random_up_to(seed, ring_head(ring) - tail);
    for (size_t i = 0; i < size; i++)
        assert(*ring_at(ring, tail + i) == byte_at(tail + i));
    ring_consume(ring, tail + size);
    return size;
}

static void *read_all(void *ring)
{
    for (unsigned seed = 1; ring_tail(ring) < TOTAL;) {
        uint32_t doorbell = ring_doorbell(ring);
        ring_set_reader_state(ring, READER_ASLEEP);
        if (!consume(ring, &seed))
            ring_wait_for_data(ring, doorbell, READER_ASLEEP, NEVER);
    }
    return NULL;
}

/* Neither side has a time limit, so a lost wake-up hangs. */
static void two_threads(unsigned seed)
{
    struct channel channel;
    pthread_t reader;
    open_channel(&channel);
    assert(!pthread_create(&reader, NULL, read_all, &channel.out));
    while (ring_head(&channel.out) < TOTAL) {
        if (!produce(&channel.out, &seed))
            ring_wait_for_space(&channel.out, 1, NEVER);
    }
    pthread_join(reader, NULL);
}

static void doorbell(void)
{
    const bool rings[][2] = {[READER_ASLEEP] = {true, true},
                             [READER_DOZING] = {false, true},
                             [READER_WAITING] = {true, true},
                             [READER_AWAKE] = {false, false}};
    struct channel channel;
    open_channel(&channel);
    for (enum reader_state state = 0; state < ARRAY_SIZE(rings); state++) {
        for (int urgent = 0; urgent < 2; urgent++) {
            uint32_t before = ring_doorbell(&channel.out);
            ring_set_reader_state(&channel.out, state);
            ring_publish(&channel.out, ring_head(&channel.out) + 1, urgent);
            assert((ring_doorbell(&channel.out) != before) == rings[state][urgent]);
        }
    }
}

/* A frame overwrites some slot, and any slot may be delivered at any time, and more than once. */
static void use_link(struct mirror *from, struct buffer *slots, struct mirror *to, unsigned *seed)
{
    struct frame_header header;
    struct bytes data;
    if (rand_r(seed) % 8 == 0)
        from->owed_flags |= FRAME_PROBE;
    struct buffer *slot = &slots[rand_r(seed) % LINK_SLOTS];
    if (mirror_next(from, CARRIER_ZEROMQ, &header, &data)) {
        buffer_clear(slot);
        buffer_add(slot, BYTES_OF(header));
        buffer_add(slot, data);
        mirror_sent(from, CARRIER_ZEROMQ, &header, data.size);
    }
    if (rand_r(seed) % 4 == 0)
        slot = &slots[rand_r(seed) % LINK_SLOTS];
    if (slot->size)
        mirror_receive(to, buffer_bytes(slot));
}

/* A lane delivers its frame a little at a time, and may go on with one that its sender has lost. */
struct lane {
    struct frame_header header;
    struct buffer data;
    size_t delivered;
    bool is_busy;
};

static void deliver_some(struct lane *lane, struct mirror *to, unsigned *seed)
{
    uint64_t position = lane->header.position + lane->delivered;
    size_t size = random_up_to(seed, lane->data.size - lane->delivered);
    char *target = mirror_target(to, position, &size);
    if (target && size) {
        memcpy(target, lane->data.data + lane->delivered, size);
        assert(mirror_stored(to, position, size));
    }
    lane->delivered += size;
    lane->is_busy = lane->delivered < lane->data.size;
    if (!lane->is_busy)
        mirror_end_frame(to, lane->data.size);
}

static void use_lanes(struct mirror *from, struct lane *lanes, struct mirror *to, unsigned *seed)
{
    struct lane *lane = &lanes[rand_r(seed) % LANES];
    enum carrier carrier = lane == lanes ? CARRIER_FIRST_LANE : CARRIER_OTHER_LANE;
    struct bytes data;
    if (rand_r(seed) % 400 == 0) {
        lane->is_busy &= rand_r(seed) % 2;
        from->has_lane = rand_r(seed) % 4;
        mirror_rewind(from);
    } else if (lane->is_busy) {
        deliver_some(lane, to, seed);
    } else if (from->has_lane && mirror_next(from, carrier, &lane->header, &data)) {
        buffer_clear(&lane->data);
        buffer_add(&lane->data, data);
        mirror_sent(from, carrier, &lane->header, data.size);
        lane->delivered = 0;
        lane->is_busy = mirror_hear(to, &lane->header, data.size);
    }
}

static void lossy_link(unsigned seed, bool has_lanes)
{
    static struct mirror ends[2] = {{.has_zeromq = true}, {.has_zeromq = true}};
    static struct lane lanes[2][LANES];
    ends[0].has_lane = ends[1].has_lane = has_lanes;
    static struct buffer slots[2][LINK_SLOTS];
    open_channel(&ends[0].channel);
    open_channel(&ends[1].channel);
    while (ring_tail(&ends[0].channel.in) < TOTAL || ring_tail(&ends[1].channel.in) < TOTAL) {
        int side = rand_r(&seed) % 2;
        produce(&ends[side].channel.out, &seed);
        use_link(&ends[side], slots[side], &ends[!side], &seed);
        if (has_lanes)
            use_lanes(&ends[side], lanes[side], &ends[!side], &seed);
        consume(&ends[side].channel.in, &seed);
        assert(!ends[side].channel.broken && ring_head(&ends[side].channel.in) <= TOTAL);
    }
}

static void bad_frames(void)
{
    const struct frame_header frames[] = {
        {FRAME_CLOSED}, {.received = 1}, {.consumed = 1}, {.position = RING_SIZE + 1}, {0}};
    for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
        struct mirror mirror = {0};
        open_channel(&mirror.channel);
        bool is_cut_short = i == ARRAY_SIZE(frames) - 1;
        mirror_receive(&mirror, (struct bytes){&frames[i], sizeof(*frames) - is_cut_short});
        assert(mirror.channel.broken);
    }
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    unsigned seed = (unsigned)atoi(argv[2]);
    if (!strcmp(argv[1], "two_threads"))
        two_threads(seed);
    else if (!strcmp(argv[1], "doorbell"))
        doorbell();
    else if (!strcmp(argv[1], "lossy_link"))
        lossy_link(seed, false);
    else if (!strcmp(argv[1], "lanes"))
        lossy_link(seed, true);
    else if (!strcmp(argv[1], "bad_frames"))
        bad_frames();
    else
        return 2;
    puts("ok");
    return 0;
}
