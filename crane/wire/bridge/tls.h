/*
 * TLS 1.3 on a socket that does not block, between two ends that share a key.
 *
 * OpenSSL is linked statically. An app that uses the shared library shuts it down at exit, while
 * its exit handlers may still make OpenCL calls.
 */
#pragma once

#include <sys/types.h>

#include "crane/base/bytes.h"

#define TLS_KEY_SIZE 32
#define TLS_RECORD_SIZE ((size_t)16 << 10)

struct tls;

/* Does the handshake. The socket stays the caller's. */
struct tls *tls_open(int socket, const uint8_t *key, bool accepts, int64_t deadline);
void tls_close(struct tls *tls);

/* These return a count of bytes, zero if the socket is not ready, and -1 once the stream is over.
 */

/* Decrypts the next record, so that a read of so many bytes is only a copy. */
ssize_t tls_peek(struct tls *tls);
ssize_t tls_read(struct tls *tls, void *data, size_t size);
/* Writes one record. After a zero, the next write must be of the same bytes. */
ssize_t tls_write(struct tls *tls, struct bytes bytes, bool more_follows);

bool tls_read_all(struct tls *tls, void *data, size_t size, int64_t deadline);
bool tls_write_all(struct tls *tls, struct bytes bytes, int64_t deadline);
