/* The C that Python calls. cffi reads this file too, less the lines that start with a hash. */
#pragma once

#include "crane/base/bytes.h"

struct channel;
struct executor;

/* libcrane-wire.so */
struct channel *local_channel_connect(const char *path);
struct channel *local_channel_accept(int socket);
bool blocking_send(struct channel *channel, const char *data, size_t size, bool more);
int blocking_receive(struct channel *channel, double seconds, struct bytes *body);
bool blocking_read(struct channel *channel, char *data, size_t size, double seconds);
void blocking_break(struct channel *channel);
void channel_close(struct channel *channel);

/* libcrane-bridge.so */
struct channel *bridge_connect(const char *endpoint, const uint8_t *server_key,
                               const uint8_t *public_key, const uint8_t *secret_key);
struct channel *bridge_connect_tls(const char *endpoint, const uint8_t *key, bool transient);
/* For one client. The listener must not block, and must outlast the channel. */
struct channel *bridge_await_tls(int listener, const uint8_t *key);

/* libcrane-executor.so */
struct worker_state {
    bool adopted, leaving, abandoned, spilled, memory_wanted, hung_up;
    unsigned connections, jobs, busy_permille;
    uint64_t heard, device_bytes, allowance, wanted_bytes, used_devices;
    int64_t silence, busy_time, used_at, paused;
};

struct executor *worker_create(const char *name, const char *libraries, const char *restriction,
                               uint64_t memory_limit, void (*changed)(void),
                               void (*ask)(const char *, size_t, struct buffer *));
bool worker_listen_local(struct executor *executor, int listener);
bool worker_listen_remote(struct executor *executor, const char *endpoint, int listener,
                          const uint8_t *secret_key, const char *client_keys, size_t keys_size,
                          unsigned first_port, unsigned end_port);
struct worker_state worker_state(struct executor *executor);
void worker_share(struct executor *executor, const char *prefix, int64_t priority,
                  uint64_t hidden_devices);
void worker_hurry(struct executor *executor, bool hurries);
void worker_allow(struct executor *executor, uint64_t size);
void worker_deny(struct executor *executor);
void worker_close_for_spill(struct executor *executor, bool is_closing);
void worker_ping(struct executor *executor, const char *notice, size_t size);
bool worker_begin_spill(struct executor *executor, struct buffer *sizes);
void worker_release_memory(struct executor *executor);
bool worker_allocate_memory(struct executor *executor);
void worker_end_spill(struct executor *executor);
bool worker_call(struct executor *executor, const char *packet, size_t size, void *bulk,
                 size_t bulk_size, struct buffer *replies);
void worker_append(struct buffer *buffer, const char *data, size_t size);
void worker_free(struct buffer *buffer);
