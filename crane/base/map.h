/* A hash table from non-zero 64-bit keys to non-NULL pointers. Zeroed, it is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_slot {
    uint64_t key;
    void *value;
};

struct map {
    struct map_slot *slots;
    size_t capacity; /* zero, or a power of two */
    size_t count;
};

/* Folds one more value into a hash. */
static inline uint64_t hash_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static inline struct map_slot *map_probe(const struct map *map, uint64_t key)
{
    size_t index = hash_mix(0, key);
    for (;; index++) {
        struct map_slot *slot = &map->slots[index & (map->capacity - 1)];
        if (slot->key == key || !slot->key)
            return slot;
    }
}

static inline void *map_get(const struct map *map, uint64_t key)
{
    return map->capacity ? map_probe(map, key)->value : NULL;
}

/* Returns false when out of memory. */
bool map_put(struct map *map, uint64_t key, void *value);
void map_remove(struct map *map, uint64_t key);
void map_free(struct map *map);

/* The next value at or after *cursor, which starts at zero. The map must not change meanwhile. */
void *map_next(const struct map *map, size_t *cursor);
