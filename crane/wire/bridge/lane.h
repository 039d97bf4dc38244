/*
 * Lanes are TLS streams that carry a mirror's frames. There may be several, so that several cores
 * encrypt. Each has a thread, which does whatever no other thread has come to do.
 *
 * Lock order: the set's, a lane's, the mirror's.
 */
#pragma once

#include "crane/wire/bridge/mirror.h"
#include "crane/wire/bridge/tls.h"

#define MAX_LANES 8
#define PEER_ID_SIZE 16
#define HANDSHAKE_TIME (5 * SECOND)

/* The first bytes that a client sends. */
struct lane_hello {
    uint8_t id[PEER_ID_SIZE];
    uint64_t index;
    uint64_t flags; /* FRAME_FIRST, or none */
};

struct lane_header {
    struct frame_header frame;
    uint64_t size;
};

struct lane {
    struct lanes *set;
    int socket; /* under the set's lock. The lane is free when it has none */

    pthread_mutex_t lock;
    struct tls *tls; /* NULL unless it is open */
    bool failed;
    /* What is left of the frame that is being sent. A short one is all in `record`. */
    struct bytes start, rest;
    char record[TLS_RECORD_SIZE / 4];
    /* And of the one that is being received. */
    struct lane_header header;
    size_t header_size, data_size;
};

struct lanes {
    struct mirror *mirror;
    int bridge_fd;  /* an eventfd, for the thread that sends what lanes leave */
    int readers_fd; /* an epoll whose waiters read the first lane in place of its thread, or -1 */

    pthread_mutex_t lock;
    pthread_cond_t freed;
    bool closing;
    int work_fd; /* an eventfd that wakes all of their threads */
    _Atomic unsigned open_count;
    struct lane each[MAX_LANES];
};

void lanes_init(struct lanes *lanes, struct mirror *mirror, int bridge_fd, int readers_fd);
/* Waits for their threads. */
void lanes_close(struct lanes *lanes);
/* Has them close, without waiting. */
void lanes_hang_up(struct lanes *lanes);
bool lane_is_free(struct lanes *lanes, size_t index);

/* Gives a lane its socket, once any earlier one has closed. Then call lane_run or lane_release. */
struct lane *lane_claim(struct lanes *lanes, size_t index, int socket);
/* Returns when the stream has closed, and the lane is free. `tls` may be NULL. */
void lane_run(struct lane *lane, struct tls *tls);
void lane_release(struct lane *lane);

/* These do what can be done without waiting for the network. Any thread may call them. */
void lanes_send(struct lanes *lanes);
void lanes_receive(struct lanes *lanes);
