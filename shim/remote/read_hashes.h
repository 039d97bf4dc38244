/* The hash of each read's bytes, whatever pieces they come in. The map is by the read's event. */
#pragma once

#include "crane/base/map.h"
#include "crane/wire/codec.h"

/* False when out of memory. */
bool read_hashes_add(struct map *hashes, const struct read_data_fields *piece);
/* Forgets the event. Returns zero, which no hash is, unless it was a read and has succeeded. */
uint64_t read_hashes_end(struct map *hashes, const struct completed_fields *completed);
void read_hashes_free(struct map *hashes);

enum match {
    MATCH_SO_FAR,
    MATCH_DIFFERS,
    MATCH_UNKNOWN, /* out of memory */
};

/* Keeps a read's hash, from the journal or from a replay, until the other comes. */
enum match read_hashes_match(struct map *unmatched, uint64_t event, uint64_t hash);
