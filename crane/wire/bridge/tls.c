#include "crane/wire/bridge/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include "crane/base/system.h"

/* RFC 8446, 5.5, allows AES-GCM 2^24.5 full records for each key. A new stream has new keys. */
#define MAX_WRITTEN ((uint64_t)1 << 38)

struct tls {
    SSL *ssl;
    int socket;
    bool more_follows;
    uint64_t written;
    uint8_t key[TLS_KEY_SIZE];
};

static const unsigned char identity[] = "crane", aes_128_gcm[] = {0x13, 0x01};
static SSL_CTX *context;
static BIO_METHOD *socket_method;

/* Without MSG_MORE, each record would be a segment, and a wake-up, of its own. */
static int send_bytes(BIO *bio, const char *data, int size)
{
    const struct tls *tls = BIO_get_data(bio);
    int flags = MSG_NOSIGNAL | (tls->more_follows ? MSG_MORE : 0);
    ssize_t sent = send(tls->socket, data, (size_t)size, flags);
    BIO_clear_retry_flags(bio);
    if (sent < 0 && errno == EAGAIN)
        BIO_set_retry_write(bio);
    return (int)sent;
}

static int receive_bytes(BIO *bio, char *data, int size)
{
    const struct tls *tls = BIO_get_data(bio);
    ssize_t received = recv(tls->socket, data, (size_t)size, 0);
    BIO_clear_retry_flags(bio);
    if (received < 0 && errno == EAGAIN)
        BIO_set_retry_read(bio);
    return (int)received;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static int find_session(SSL *ssl, const unsigned char *name, size_t size, SSL_SESSION **session)
{
    (void)name, (void)size;
    const struct tls *tls = BIO_get_data(SSL_get_rbio(ssl));
    *session = SSL_SESSION_new();
    if (*session && SSL_SESSION_set1_master_key(*session, tls->key, sizeof(tls->key)) &&
        SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, aes_128_gcm)) &&
        SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION))
        return 1;
    SSL_SESSION_free(*session);
    *session = NULL;
    return 0;
}

static int use_session(SSL *ssl, const EVP_MD *digest, const unsigned char **name, size_t *size,
                       SSL_SESSION **session)
{
    (void)digest;
    *name = identity;
    *size = sizeof(identity) - 1;
    return find_session(ssl, *name, *size, session);
}

static void start_openssl(void)
{
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG, NULL))
        return;
    SSL_CTX *made = SSL_CTX_new(TLS_method());
    socket_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "crane");
    if (!made || !socket_method || !SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set1_groups_list(made, "X25519"))
        return;
    BIO_meth_set_write(socket_method, send_bytes);
    BIO_meth_set_read(socket_method, receive_bytes);
    BIO_meth_set_ctrl(socket_method, control);
    SSL_CTX_set_psk_use_session_callback(made, use_session);
    SSL_CTX_set_psk_find_session_callback(made, find_session);
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_read_ahead(made, 1);
    context = made;
}

/* SSL_get_error would also go by errors that this thread has had on other streams. */
static ssize_t outcome(const struct tls *tls, int result)
{
    if (result > 0)
        return result;
    int error = SSL_get_error(tls->ssl, result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return 0;
    ERR_clear_error();
    return -1;
}

static bool await_socket(const struct tls *tls, int64_t deadline)
{
    struct pollfd entry = {tls->socket, SSL_want_write(tls->ssl) ? POLLOUT : POLLIN};
    int64_t left = deadline - now();
    struct timespec timeout = to_timespec(left);
    return left > 0 && ppoll(&entry, 1, deadline == NEVER ? NULL : &timeout, NULL);
}

struct tls *tls_open(int socket, const uint8_t *key, bool accepts, int64_t deadline)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_openssl);
    struct tls *tls = context ? malloc(sizeof(*tls)) : NULL;
    if (!tls)
        return NULL;
    *tls = (struct tls){SSL_new(context), socket};
    memcpy(tls->key, key, sizeof(tls->key));
    BIO *bio = tls->ssl ? BIO_new(socket_method) : NULL;
    ssize_t done = -1;
    if (bio) {
        BIO_set_data(bio, tls);
        BIO_set_init(bio, 1);
        SSL_set_bio(tls->ssl, bio, bio);
        do
            done = outcome(tls, accepts ? SSL_accept(tls->ssl) : SSL_connect(tls->ssl));
        while (!done && await_socket(tls, deadline));
    }
    /* A stranger could finish the handshake with a certificate in place of the key. */
    if (done > 0 && SSL_session_reused(tls->ssl))
        return tls;
    tls_close(tls);
    return NULL;
}

void tls_close(struct tls *tls)
{
    if (tls)
        SSL_free(tls->ssl);
    OPENSSL_cleanse(tls, tls ? sizeof(*tls) : 0);
    free(tls);
}

ssize_t tls_peek(struct tls *tls)
{
    ssize_t ready = outcome(tls, SSL_peek(tls->ssl, &(char){0}, 1));
    return ready > 0 ? SSL_pending(tls->ssl) : ready;
}

ssize_t tls_read(struct tls *tls, void *data, size_t size)
{
    return outcome(tls, SSL_read(tls->ssl, data, (int)MIN(size, TLS_RECORD_SIZE)));
}

ssize_t tls_write(struct tls *tls, struct bytes bytes, bool more_follows)
{
    if (tls->written > MAX_WRITTEN)
        return -1;
    tls->more_follows = more_follows || bytes.size > TLS_RECORD_SIZE;
    ssize_t written =
        outcome(tls, SSL_write(tls->ssl, bytes.data, (int)MIN(bytes.size, TLS_RECORD_SIZE)));
    tls->written += written > 0 ? (uint64_t)written + 16 : 0;
    return written;
}

bool tls_read_all(struct tls *tls, void *data, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = tls_read(tls, (char *)data + done, size - done);
        if (count < 0 || (!count && !await_socket(tls, deadline)))
            return false;
        done += (size_t)count;
    }
    return true;
}

bool tls_write_all(struct tls *tls, struct bytes bytes, int64_t deadline)
{
    while (bytes.size) {
        ssize_t count = tls_write(tls, bytes, false);
        if (count < 0 || (!count && !await_socket(tls, deadline)))
            return false;
        bytes = bytes_from(bytes, (size_t)count);
    }
    return true;
}
