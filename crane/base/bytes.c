#include "crane/base/bytes.h"

#include <stdarg.h>
#include <stdio.h>

bool buffer_grow(struct buffer *buffer, size_t more)
{
    size_t capacity = MAX(MAX(buffer->capacity * 2, buffer->size + more), 64);
    char *data = more <= SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

/* Leaves a NUL after the text, which the size does not count. */
void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    buffer_add(buffer, (struct bytes){text, (size_t)length + 1});
    if (!buffer->failed)
        buffer->size--;
    free(text);
}
