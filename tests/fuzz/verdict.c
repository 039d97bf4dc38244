/*
 * Usage: verdict message|envelope FILE...
 * Prints a line for each file: "refused", or what it decodes to, as a packet in hexadecimal.
 */
#include <stdio.h>

#include "shim/cl/envelope.h"
#include "tests/fuzz/harness.h"

static struct bytes read_file(const char *path)
{
    static char contents[MAX_INPUT];
    FILE *file = fopen(path, "rb");
    assert(file);
    size_t size = fread(contents, 1, sizeof(contents), file);
    fclose(file);
    return (struct bytes){fenced_copy((struct bytes){contents, size}), size};
}

static void print_packet(const struct message *message)
{
    AUTO_BUFFER(packet);
    assert(packet_encode(&packet, message, NULL));
    for (size_t i = 0; i < packet.size; i++)
        printf("%02x", (uint8_t)packet.data[i]);
    putchar('\n');
}

int main(int argc, char **argv)
{
    for (int i = 2; i < argc; i++) {
        struct bytes input = read_file(argv[i]);
        struct message message = {.op = OP_ENVELOPE};
        if (strcmp(argv[1], "envelope") ? message_decode(input, &message)
                                        : envelope_open(input, &message.envelope))
            print_packet(&message);
        else
            puts("refused");
    }
    return 0;
}
