/* How the two ends of a connection find that they have the same bytes, without sending them. */
#pragma once

#include "crane/base/hash.h"
#include "crane/wire/codec.h"

/* The seed is random, and for one app. */
static inline XXH128_hash_t chunk_hash(uint64_t seed, const void *chunk)
{
    return XXH3_128bits_withSeed(chunk, CHUNK_SIZE, seed);
}

/* `known` is a seed, and then the hash of each whole chunk of a transfer. */
static inline bool chunk_is_known(struct bytes known, size_t offset, struct bytes data)
{
    size_t word = 1 + 2 * (offset / CHUNK_SIZE);
    if (offset % CHUNK_SIZE || data.size < CHUNK_SIZE || word + 1 >= word_count(known))
        return false;
    XXH128_hash_t hash = chunk_hash(word_at(known, 0), data.data);
    return hash.low64 == word_at(known, word) && hash.high64 == word_at(known, word + 1);
}
