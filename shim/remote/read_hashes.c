#include "shim/remote/read_hashes.h"

#include "crane/base/hash.h"

bool read_hashes_add(struct map *hashes, const struct read_data_fields *piece)
{
    XXH3_state_t *state = map_get(hashes, piece->event);
    if (!state) {
        state = XXH3_createState();
        if (!state || !map_put(hashes, piece->event, state)) {
            XXH3_freeState(state);
            return false;
        }
        XXH3_64bits_reset(state);
    }
    XXH3_64bits_update(state, piece->bytes.data, piece->bytes.size);
    return true;
}

uint64_t read_hashes_end(struct map *hashes, const struct completed_fields *completed)
{
    XXH3_state_t *state = map_get(hashes, completed->event);
    if (!state)
        return 0;
    uint64_t hash = XXH3_64bits_digest(state);
    map_remove(hashes, completed->event);
    XXH3_freeState(state);
    return completed->status ? 0 : MAX(hash, 1);
}

void read_hashes_free(struct map *hashes)
{
    XXH3_state_t *state;
    for (size_t cursor = 0; (state = map_next(hashes, &cursor));)
        XXH3_freeState(state);
    map_free(hashes);
}

enum match read_hashes_match(struct map *unmatched, uint64_t event, uint64_t hash)
{
    uint64_t other = (uintptr_t)map_get(unmatched, event);
    if (!other)
        return map_put(unmatched, event, (void *)(uintptr_t)hash) ? MATCH_SO_FAR : MATCH_UNKNOWN;
    map_remove(unmatched, event);
    return other == hash ? MATCH_SO_FAR : MATCH_DIFFERS;
}
