/*
 * Times what Crane cannot beat: two processes that do nothing but answer each other, over each of
 * the things that Crane is built on. It prints {"seconds": {WHAT: TIME}}.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <zmq.h>

#include "crane/base/system.h"
#include "crane/wire/bridge/curve.h"
#include "crane/wire/bridge/tls.h"
#include "crane/wire/transport/ring.h"

#define SMALL 64
#define LARGE ((size_t)64 << 20)
#define ROUND_TRIPS 2000
#define LARGE_TRIPS 2
#define PATIENCE (30 * SECOND)

struct end {
    bool answers;
    char endpoint[64];
    int listener;
    struct ring in, out;
    void *socket;
    struct tls *tls;
};

struct carrier {
    const char *round_trip, *large;
    void (*open)(struct end *end);
    void (*send)(struct end *end, size_t size);
    void (*receive)(struct end *end, size_t size);
};

static char *data;
static struct ring_files files;
static uint8_t public_key[KEY_SIZE], secret_key[KEY_SIZE];

static void require(bool condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static void open_rings(struct end *end)
{
    require(ring_map(&end->in, &files, end->answers ? 0 : RING_FILE_SIZE) &&
                ring_map(&end->out, &files, end->answers ? RING_FILE_SIZE : 0),
            "mmap");
}

static void ring_bell(struct end *end, size_t size)
{
    (void)size;
    ring_nudge(&end->out);
}

static void await_bell(struct end *end, size_t size)
{
    static uint32_t heard;
    (void)size;
    while (ring_doorbell(&end->in) == heard)
        ring_wait_for_data(&end->in, heard, READER_ASLEEP, NEVER);
    heard++;
}

static void open_zeromq(struct end *end)
{
    void *context = zmq_ctx_new(), *authenticator = curve_authenticator(context);
    end->socket = end->answers ? curve_listen(context, end->endpoint, end->listener, secret_key)
                               : curve_connect(context, end->endpoint, text_bytes("1"), public_key,
                                               public_key, secret_key);
    require(end->socket, "zmq_socket");
    if (end->answers && zmq_poll(&(zmq_pollitem_t){authenticator, .events = ZMQ_POLLIN}, 1, -1))
        curve_answer_authenticator(authenticator, BYTES_OF(public_key));
}

static void send_zeromq(struct end *end, size_t size)
{
    require((!end->answers || zmq_send(end->socket, "1", 1, ZMQ_SNDMORE) == 1) &&
                zmq_send(end->socket, data, size, 0) >= 0,
            "zmq_send");
}

static void receive_zeromq(struct end *end, size_t size)
{
    for (int parts = 1 + end->answers; parts--;)
        require(zmq_recv(end->socket, data, size, 0) >= 0, "zmq_recv");
}

static void open_tls(struct end *end)
{
    struct endpoint endpoint;
    require(endpoint_parse(end->endpoint, &endpoint), "getaddrinfo");
    if (end->answers)
        poll(&(struct pollfd){end->listener, POLLIN}, 1, -1);
    int socket = end->answers ? endpoint_accept(end->listener) : endpoint_connect(&endpoint);
    end->tls = tls_open(socket, secret_key, end->answers, now() + PATIENCE);
    require(end->tls, "the TLS handshake");
}

static void send_tls(struct end *end, size_t size)
{
    require(tls_write_all(end->tls, (struct bytes){data, size}, NEVER), "send");
}

static void receive_tls(struct end *end, size_t size)
{
    require(tls_read_all(end->tls, data, size, NEVER), "recv");
}

/* The first exchange is not timed. */
static double exchange(const struct carrier *carrier, struct end *end, size_t size, int count)
{
    int64_t began = 0;
    for (int i = 0; i <= count; i++) {
        began = i == 1 ? now() : began;
        if (end->answers) {
            carrier->receive(end, size);
            carrier->send(end, SMALL);
        } else {
            carrier->send(end, size);
            carrier->receive(end, SMALL);
        }
    }
    return (double)(now() - began) / count / (double)SECOND;
}

static void measure(const struct carrier *carrier, struct end *end)
{
    alarm(PATIENCE / SECOND);
    carrier->open(end);
    double small = exchange(carrier, end, SMALL, ROUND_TRIPS);
    double large = carrier->large ? exchange(carrier, end, LARGE, LARGE_TRIPS) : 0;
    if (end->answers)
        return;
    printf("\"%s\": %.6g", carrier->round_trip, small);
    printf(carrier->large ? ", \"%s\": %.6g" : ", ", carrier->large, large);
}

static void await_child(pid_t child)
{
    int status;
    require(child > 0 && waitpid(child, &status, 0) == child && !status, "a measurement");
}

/* Each end has a process of its own, so that no carrier's threads outlive it. */
static void run(const struct carrier *carrier)
{
    struct endpoint loopback;
    struct end end = {0};
    uint16_t port = 0;
    require(endpoint_parse("tcp://127.0.0.1:0", &loopback), "getaddrinfo");
    end.listener = endpoint_listen(loopback, (struct ports){0, 1}, &port);
    snprintf(end.endpoint, sizeof(end.endpoint), "tcp://127.0.0.1:%u", port);
    fflush(stdout);
    pid_t children[2];
    for (int answers = 0; answers < 2; answers++) {
        if ((children[answers] = fork()))
            continue;
        end.answers = answers;
        measure(carrier, &end);
        fflush(stdout);
        if (answers) /* Its last answer may not have left yet. */
            pause();
        _exit(0);
    }
    await_child(children[0]);
    kill(children[1], SIGKILL);
    waitpid(children[1], NULL, 0);
    close(end.listener);
}

int main(void)
{
    static const struct carrier carriers[] = {
        {"futex round trip", NULL, open_rings, ring_bell, await_bell},
        {"ZeroMQ round trip", NULL, open_zeromq, send_zeromq, receive_zeromq},
        {"TLS round trip", "64 MiB over TLS", open_tls, send_tls, receive_tls},
    };
    char public_text[41], secret_text[41];
    data = malloc(LARGE);
    require(data && ring_files_create(&files) && !zmq_curve_keypair(public_text, secret_text),
            "setting up");
    memset(data, 1, LARGE);
    zmq_z85_decode(public_key, public_text);
    zmq_z85_decode(secret_key, secret_text);
    printf("{\"seconds\": {");
    for (size_t i = 0; i < ARRAY_SIZE(carriers); i++)
        run(&carriers[i]);
    printf("}}\n");
    return 0;
}
