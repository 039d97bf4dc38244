/* Borrowed and growing runs of bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(size_t) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "Crane runs on little-endian 64-bit machines");

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

struct bytes {
    const void *data;
    size_t size;
};

#define BYTES_OF(value) ((struct bytes){&(value), sizeof(value)})

static inline struct bytes text_bytes(const char *text)
{
    return (struct bytes){text, text ? strlen(text) : 0};
}

static inline struct bytes bytes_from(struct bytes bytes, size_t offset)
{
    return (struct bytes){(const char *)bytes.data + offset, bytes.size - offset};
}

static inline bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

/* A malloc'ed copy with a NUL after it, or NULL. */
static inline char *bytes_dup(struct bytes bytes)
{
    char *copy = malloc(bytes.size + 1);
    if (!copy)
        return NULL;
    if (bytes.size)
        memcpy(copy, bytes.data, bytes.size);
    copy[bytes.size] = 0;
    return copy;
}

static inline size_t word_count(struct bytes words)
{
    return words.size / sizeof(uint64_t);
}

/* Words lie in a packet at any alignment. */
static inline uint64_t word_at(struct bytes words, size_t index)
{
    uint64_t word;
    memcpy(&word, (const char *)words.data + index * sizeof(word), sizeof(word));
    return word;
}

/* Starts zeroed. Running out of memory is sticky, so it is checked once, at the end. */
struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

bool buffer_grow(struct buffer *buffer, size_t more);
void buffer_free(struct buffer *buffer);
__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
                                                         ...);

static inline bool buffer_reserve(struct buffer *buffer, size_t more)
{
    return buffer->capacity - buffer->size >= more || buffer_grow(buffer, more);
}

static inline void buffer_add(struct buffer *buffer, struct bytes bytes)
{
    if (bytes.size && buffer_reserve(buffer, bytes.size)) {
        memcpy(buffer->data + buffer->size, bytes.data, bytes.size);
        buffer->size += bytes.size;
    }
}

static inline void buffer_add_word(struct buffer *buffer, uint64_t word)
{
    buffer_add(buffer, BYTES_OF(word));
}

static inline void buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

static inline void free_pointee(void *pointer)
{
    free(*(void **)pointer);
}

/* Freed when the variable leaves its scope. */
#define AUTO_FREE __attribute__((cleanup(free_pointee)))
#define AUTO_BUFFER(name) __attribute__((cleanup(buffer_free))) struct buffer name = {0}
