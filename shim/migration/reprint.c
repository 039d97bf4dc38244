#include "shim/migration/reprint.h"

#include "crane/base/hash.h"
#include "crane/base/map.h"

static struct bytes take_line(struct bytes *text)
{
    const char *newline = memchr(text->data, '\n', text->size);
    struct bytes line = {text->data,
                         newline ? (size_t)(newline + 1 - (const char *)text->data) : text->size};
    *text = bytes_from(*text, line.size);
    return line;
}

static bool starts_with(struct bytes text, struct bytes start)
{
    return text.size >= start.size && bytes_equal((struct bytes){text.data, start.size}, start);
}

/* Adds to a line's count, unless that would fall below zero. */
static bool count_line(struct map *counts, struct bytes line, int change)
{
    uint64_t key = XXH3_64bits(line.data, line.size) | 1;
    intptr_t count = (intptr_t)map_get(counts, key) + change;
    if (!count)
        map_remove(counts, key);
    return !count || (count > 0 && map_put(counts, key, (void *)count));
}

bool subtract_printed(struct bytes replayed, struct bytes printed, struct buffer *rest)
{
    if (starts_with(replayed, printed)) {
        buffer_add(rest, bytes_from(replayed, printed.size));
        return true;
    }
    struct map counts = {0};
    struct bytes unfinished = {0};
    size_t missing = 0;
    while (printed.size) {
        struct bytes line = take_line(&printed);
        if (((const char *)line.data)[line.size - 1] != '\n') {
            unfinished = line;
            continue;
        }
        count_line(&counts, line, 1);
        missing++;
    }
    AUTO_BUFFER(unmatched);
    while (replayed.size) {
        struct bytes line = take_line(&replayed);
        if (count_line(&counts, line, -1)) {
            missing--;
        } else if (unfinished.size && starts_with(line, unfinished)) {
            buffer_add(rest, bytes_from(line, unfinished.size));
            unfinished.size = 0;
        } else {
            buffer_add(&unmatched, line);
        }
    }
    map_free(&counts);
    /* If the user accepts the difference, the first of these stand for the lines that are missing.
     */
    struct bytes others = buffer_bytes(&unmatched);
    for (size_t i = 0; i < missing && others.size; i++)
        take_line(&others);
    buffer_add(rest, others);
    rest->failed |= unmatched.failed;
    return !missing && !unfinished.size;
}
