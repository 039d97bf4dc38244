/* Memory and growing strings. Nothing here returns a failure: it jumps to arena->failure. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shim/cl/includes/arena.h"

struct inc_block {
    struct inc_block *next;
    max_align_t data[];
};

void inc_fail(struct inc_arena *arena)
{
    longjmp(*arena->failure, 1);
}

void inc_free_all(struct inc_arena *arena)
{
    while (arena->blocks) {
        struct inc_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    arena->total = 0;
}

void *inc_alloc(struct inc_arena *arena, size_t size)
{
    size += sizeof(struct inc_block);
    if (size > INCLUDES_MAX_MEMORY - arena->total)
        inc_fail(arena);
    struct inc_block *block = calloc(1, size);
    if (!block)
        inc_fail(arena);
    arena->total += size;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

char *inc_copy(struct inc_arena *arena, const char *bytes, size_t length)
{
    return memcpy(inc_alloc(arena, length + 1), bytes, length);
}

/* Lengthens the text, and returns the part to fill in. */
static char *extend(struct inc_arena *arena, struct inc_text *text, size_t extra)
{
    if (extra > INCLUDES_MAX_SOURCE - text->length)
        inc_fail(arena);
    size_t length = text->length + extra;
    if (length >= text->capacity) {
        text->capacity = length + length / 2 + 32;
        char *data = inc_alloc(arena, text->capacity);
        text->data = text->data ? memcpy(data, text->data, text->length) : data;
    }
    text->length = length;
    text->data[length] = '\0';
    return text->data + length - extra;
}

void inc_append(struct inc_arena *arena, struct inc_text *text, const char *bytes, size_t length)
{
    memcpy(extend(arena, text, length), bytes, length);
}

void inc_printf(struct inc_arena *arena, struct inc_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        inc_fail(arena);

    char *tail = extend(arena, text, length);
    va_start(arguments, format);
    vsnprintf(tail, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

/* The string as a C literal. */
const char *inc_quote(struct inc_arena *arena, const char *string)
{
    struct inc_text literal = {0};
    inc_append(arena, &literal, "\"", 1);
    for (; *string; string++) {
        if (*string == '"' || *string == '\\')
            inc_printf(arena, &literal, "\\%c", *string);
        else if ((unsigned char)*string < ' ')
            inc_printf(arena, &literal, "\\%03o", *string);
        else
            inc_append(arena, &literal, string, 1);
    }
    inc_append(arena, &literal, "\"", 1);
    return literal.data;
}
