#include "crane/wire/bridge/lane.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "crane/base/system.h"

void lanes_init(struct lanes *lanes, struct mirror *mirror, int bridge_fd, int readers_fd)
{
    lanes->mirror = mirror;
    lanes->bridge_fd = bridge_fd;
    lanes->readers_fd = readers_fd;
    lanes->work_fd = -1;
    pthread_mutex_init(&lanes->lock, NULL);
    pthread_cond_init(&lanes->freed, NULL);
    for (size_t i = 0; i < MAX_LANES; i++) {
        lanes->each[i].set = lanes;
        lanes->each[i].socket = -1;
        pthread_mutex_init(&lanes->each[i].lock, NULL);
    }
}

static void evict(struct lane *lane)
{
    while (lane->socket >= 0) {
        shutdown(lane->socket, SHUT_RDWR);
        pthread_cond_wait(&lane->set->freed, &lane->set->lock);
    }
}

void lanes_close(struct lanes *lanes)
{
    pthread_mutex_lock(&lanes->lock);
    lanes->closing = true;
    for (size_t i = 0; i < MAX_LANES; i++)
        evict(&lanes->each[i]);
    pthread_mutex_unlock(&lanes->lock);
    if (lanes->work_fd >= 0)
        close(lanes->work_fd);
}

void lanes_hang_up(struct lanes *lanes)
{
    pthread_mutex_lock(&lanes->lock);
    for (size_t i = 0; i < MAX_LANES; i++) {
        if (lanes->each[i].socket >= 0)
            shutdown(lanes->each[i].socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&lanes->lock);
}

bool lane_is_free(struct lanes *lanes, size_t index)
{
    pthread_mutex_lock(&lanes->lock);
    bool is_free = lanes->each[index].socket < 0;
    pthread_mutex_unlock(&lanes->lock);
    return is_free;
}

struct lane *lane_claim(struct lanes *lanes, size_t index, int socket)
{
    struct lane *lane = NULL;
    pthread_mutex_lock(&lanes->lock);
    if (lanes->work_fd < 0)
        lanes->work_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (index < MAX_LANES && !lanes->closing && lanes->work_fd >= 0) {
        lane = &lanes->each[index];
        evict(lane);
        lane->socket = socket;
    }
    pthread_mutex_unlock(&lanes->lock);
    return lane;
}

void lane_release(struct lane *lane)
{
    struct lanes *lanes = lane->set;
    pthread_mutex_lock(&lanes->lock);
    close(lane->socket);
    lane->socket = -1;
    pthread_cond_broadcast(&lanes->freed);
    pthread_mutex_unlock(&lanes->lock);
}

static bool is_first(const struct lane *lane)
{
    return lane == lane->set->each;
}

/* The lane's own thread hears of that from the socket. */
static bool has_moved(struct lane *lane, ssize_t count)
{
    if (count < 0) {
        lane->failed = true;
        shutdown(lane->socket, SHUT_RDWR);
    }
    return count > 0;
}

static bool take_frame(struct lane *lane)
{
    struct mirror *mirror = lane->set->mirror;
    enum carrier carrier = is_first(lane) ? CARRIER_FIRST_LANE : CARRIER_OTHER_LANE;
    struct lane_header header;
    struct bytes data;
    pthread_mutex_lock(&mirror->lock);
    bool has_frame = mirror_next(mirror, carrier, &header.frame, &data);
    if (has_frame)
        mirror_sent(mirror, carrier, &header.frame, data.size);
    pthread_mutex_unlock(&mirror->lock);
    if (!has_frame)
        return false;
    header.size = data.size;
    size_t size = MIN(data.size, sizeof(lane->record) - sizeof(header));
    memcpy(lane->record, &header, sizeof(header));
    memcpy(lane->record + sizeof(header), data.data, size);
    lane->start = (struct bytes){lane->record, sizeof(header) + size};
    lane->rest = bytes_from(data, size);
    return true;
}

/*
 * If another carrier has delivered these bytes meanwhile, the ring may hold newer ones in their
 * place. The peer then drops them as a repeat.
 */
static bool send_frame(struct lane *lane)
{
    if (!lane->start.size && !lane->rest.size && !take_frame(lane))
        return false;
    while (lane->start.size || lane->rest.size) {
        struct bytes *next = lane->start.size ? &lane->start : &lane->rest;
        ssize_t count = tls_write(lane->tls, *next, lane->start.size && lane->rest.size);
        if (!has_moved(lane, count))
            return false;
        *next = bytes_from(*next, (size_t)count);
    }
    return true;
}

static bool receive_header(struct lane *lane)
{
    struct mirror *mirror = lane->set->mirror;
    while (lane->header_size < sizeof(lane->header)) {
        ssize_t count = tls_read(lane->tls, (char *)&lane->header + lane->header_size,
                                 sizeof(lane->header) - lane->header_size);
        if (!has_moved(lane, count))
            return false;
        lane->header_size += (size_t)count;
    }
    pthread_mutex_lock(&mirror->lock);
    bool is_possible = mirror_hear(mirror, &lane->header.frame, lane->header.size);
    pthread_mutex_unlock(&mirror->lock);
    return has_moved(lane, is_possible ? 1 : -1);
}

/* The lock keeps a late repeat from landing on newer bytes. Decrypting needs none. */
static bool receive_record(struct lane *lane)
{
    struct mirror *mirror = lane->set->mirror;
    char repeat[TLS_RECORD_SIZE / 4];
    ssize_t count = tls_peek(lane->tls);
    if (!has_moved(lane, count))
        return false;
    uint64_t position = lane->header.frame.position + lane->data_size;
    size_t size = MIN((size_t)count, lane->header.size - lane->data_size);
    pthread_mutex_lock(&mirror->lock);
    char *target = mirror_target(mirror, position, &size);
    count =
        tls_read(lane->tls, target ? target : repeat, target ? size : MIN(size, sizeof(repeat)));
    if (count > 0 && target && !mirror_stored(mirror, position, (size_t)count))
        count = -1;
    pthread_mutex_unlock(&mirror->lock);
    lane->data_size += (size_t)MAX(count, 0);
    return has_moved(lane, count);
}

static bool receive_frame(struct lane *lane)
{
    struct mirror *mirror = lane->set->mirror;
    if (lane->header_size < sizeof(lane->header) && !receive_header(lane))
        return false;
    while (lane->data_size < lane->header.size) {
        if (!receive_record(lane))
            return false;
    }
    lane->header_size = lane->data_size = 0;
    pthread_mutex_lock(&mirror->lock);
    mirror_end_frame(mirror, lane->header.size);
    pthread_mutex_unlock(&mirror->lock);
    return true;
}

/* The lock is for one frame at a time, so that neither direction starves the other. */
static bool step(struct lane *lane, bool (*action)(struct lane *))
{
    pthread_mutex_lock(&lane->lock);
    bool has_progressed = lane->tls && !lane->failed && action(lane);
    pthread_mutex_unlock(&lane->lock);
    return has_progressed;
}

/* False if it has stopped because so many bytes have arrived. */
static bool exchange(struct lane *lane, uint64_t limit)
{
    struct ring *in = &lane->set->mirror->channel.in;
    uint64_t start = ring_head(in);
    for (bool received = true, sent = true; received || sent;) {
        uint64_t head = ring_head(in);
        if (head - start > limit)
            return false;
        received = step(lane, receive_frame);
        if (ring_head(in) != head)
            ring_notify(in, true);
        sent = step(lane, send_frame);
    }
    return true;
}

static size_t backlog_of(struct mirror *mirror)
{
    pthread_mutex_lock(&mirror->lock);
    size_t backlog = mirror_backlog(mirror);
    pthread_mutex_unlock(&mirror->lock);
    return backlog;
}

void lanes_send(struct lanes *lanes)
{
    if (lanes->open_count > 1 && backlog_of(lanes->mirror) >= MAX_FRAME_DATA / 2) {
        eventfd_write(lanes->work_fd, 1);
        return;
    }
    while (lanes->open_count && step(lanes->each, send_frame))
        continue;
}

/* The caller has packets to read, so it leaves a long run of frames to the lane's own thread. */
void lanes_receive(struct lanes *lanes)
{
    if (!exchange(lanes->each, MAX_FRAME_DATA))
        eventfd_write(lanes->work_fd, 1);
}

static void set_stream(struct lane *lane, struct tls *tls)
{
    struct mirror *mirror = lane->set->mirror;
    pthread_mutex_lock(&lane->lock);
    lane->tls = tls;
    lane->failed = false;
    lane->start = lane->rest = (struct bytes){0};
    lane->header_size = lane->data_size = 0;
    lane->set->open_count += tls ? 1 : -1;
    pthread_mutex_lock(&mirror->lock);
    if (is_first(lane))
        mirror->has_lane = tls;
    if (tls)
        mirror->owes_update = true;
    else
        mirror_rewind(mirror);
    pthread_mutex_unlock(&mirror->lock);
    pthread_mutex_unlock(&lane->lock);
}

static bool watch(int epoll, int fd, uint32_t events)
{
    return !epoll_ctl(epoll, EPOLL_CTL_ADD, fd,
                      &(struct epoll_event){events | EPOLLET, {.fd = fd}});
}

/* Of the exclusive epolls on a socket, the kernel wakes the first that has a waiter. */
static bool watch_socket(const struct lane *lane, int epoll)
{
    int readers = is_first(lane) ? lane->set->readers_fd : -1;
    return (readers < 0 || watch(readers, lane->socket, EPOLLIN | EPOLLEXCLUSIVE)) &&
           watch(epoll, lane->socket, EPOLLIN | EPOLLOUT | EPOLLEXCLUSIVE) &&
           watch(epoll, lane->set->work_fd, EPOLLIN);
}

static bool is_sound(struct lane *lane)
{
    (void)lane;
    return true;
}

static bool is_blocked(struct lane *lane)
{
    return lane->start.size || lane->rest.size;
}

void lane_run(struct lane *lane, struct tls *tls)
{
    struct lanes *lanes = lane->set;
    int epoll = tls ? epoll_create1(EPOLL_CLOEXEC) : -1;
    if (epoll >= 0 && watch_socket(lane, epoll)) {
        set_stream(lane, tls);
        for (struct epoll_event events[2]; exchange(lane, UINT64_MAX), step(lane, is_sound);) {
            /* What is left may be too short for a lane, now that all before it is confirmed. */
            if (is_first(lane) && lanes->mirror->has_zeromq && !step(lane, is_blocked) &&
                backlog_of(lanes->mirror))
                eventfd_write(lanes->bridge_fd, 1);
            epoll_wait(epoll, events, ARRAY_SIZE(events), -1);
        }
        set_stream(lane, NULL);
        eventfd_write(lanes->bridge_fd, 1);
    }
    if (epoll >= 0)
        close(epoll);
    tls_close(tls);
    lane_release(lane);
}
