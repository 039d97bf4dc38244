/* Memory is freed an arena at a time, so any failure can jump straight out. */
#pragma once

#include <setjmp.h>
#include <sys/types.h>

#include "shim/cl/includes/includes.h"

struct inc_arena {
    struct inc_block *blocks;
    size_t total;
    jmp_buf *failure;
};

/* NUL-terminated from the first append on. */
struct inc_text {
    char *data;
    size_t length, capacity;
};

_Noreturn void inc_fail(struct inc_arena *arena);
void inc_free_all(struct inc_arena *arena);
void *inc_alloc(struct inc_arena *arena, size_t size); /* zeroed, never NULL */
char *inc_copy(struct inc_arena *arena, const char *bytes, size_t length);
void inc_append(struct inc_arena *arena, struct inc_text *text, const char *bytes, size_t length);
void inc_printf(struct inc_arena *arena, struct inc_text *text, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
const char *inc_quote(struct inc_arena *arena, const char *string);
