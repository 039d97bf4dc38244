#include "shim/cl/envelope.h"

#define MAGIC "CRANEBIN"
#define VERSION 1

struct header {
    char magic[8];
    uint64_t version;
    uint64_t checksum; /* of the packet that follows */
};

/* 64-bit FNV-1a. It is here for damage, which can crash a driver, and not for malice. */
static uint64_t checksum(struct bytes bytes)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < bytes.size; i++)
        hash = (hash ^ ((const uint8_t *)bytes.data)[i]) * 0x100000001b3;
    return hash;
}

bool is_envelope(struct bytes binary)
{
    return binary.size >= strlen(MAGIC) && !memcmp(binary.data, MAGIC, strlen(MAGIC));
}

bool envelope_open(struct bytes binary, struct envelope_fields *envelope)
{
    struct header header;
    struct message message, recipe;
    if (!is_envelope(binary) || binary.size < sizeof(header))
        return false;
    memcpy(&header, binary.data, sizeof(header));
    struct bytes packet = bytes_from(binary, sizeof(header)), padding = packet;
    if (header.version != VERSION || !packet_take(&padding, &message) || message.op != OP_ENVELOPE)
        return false;
    /* Some apps' caches round a binary's length up. */
    packet.size -= padding.size;
    *envelope = message.envelope;
    return checksum(packet) == header.checksum && packet_take(&message.envelope.recipe, &recipe) &&
           recipe.op == OP_RECIPE && !message.envelope.recipe.size;
}

bool envelope_seal(struct buffer *binary, const struct envelope_fields *envelope)
{
    struct header header = {.version = VERSION};
    memcpy(header.magic, MAGIC, sizeof(header.magic));
    buffer_add(binary, BYTES_OF(header));
    if (!packet_encode(binary, &(struct message){OP_ENVELOPE, .envelope = *envelope}, NULL)) {
        buffer_free(binary);
        return false;
    }
    header.checksum = checksum(bytes_from(buffer_bytes(binary), sizeof(header)));
    memcpy(binary->data, &header, sizeof(header));
    return true;
}
