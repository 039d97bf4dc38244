/* An envelope that opens must hold one recipe, and open to the same once it is sealed again. */
#include "shim/cl/envelope.h"
#include "tests/fuzz/harness.h"

#define CHECKSUM_OFFSET 16
#define HEADER_SIZE 24

/* No mutation would get past the checksum by itself. */
static void repair_checksum(char *binary, size_t size)
{
    uint32_t length;
    if (size < HEADER_SIZE + sizeof(length))
        return;
    memcpy(&length, binary + HEADER_SIZE, sizeof(length));
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = HEADER_SIZE; i < MIN(size, HEADER_SIZE + sizeof(length) + length); i++)
        hash = (hash ^ (uint8_t)binary[i]) * 0x100000001b3;
    memcpy(binary + CHECKSUM_OFFSET, &hash, sizeof(hash));
}

static void check(struct bytes binary)
{
    struct envelope_fields opened, again;
    if (!envelope_open(binary, &opened))
        return;
    assert(is_envelope(binary));
    assert(lies_within(opened.recipe, binary) && lies_within(opened.driver, binary) &&
           lies_within(opened.native, binary));

    struct message recipe;
    struct bytes rest = opened.recipe;
    assert(packet_take(&rest, &recipe) && recipe.op == OP_RECIPE && !rest.size);

    AUTO_BUFFER(sealed);
    assert(envelope_seal(&sealed, &opened) && envelope_open(buffer_bytes(&sealed), &again));
    assert(again.binary_type == opened.binary_type && bytes_equal(again.recipe, opened.recipe) &&
           bytes_equal(again.driver, opened.driver) && bytes_equal(again.native, opened.native));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *binary = fenced_copy((struct bytes){data, size});
    check((struct bytes){binary, size});
    repair_checksum(binary, size);
    check((struct bytes){binary, size});
    return 0;
}
