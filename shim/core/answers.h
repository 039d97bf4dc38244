/* The driver's answers to queries, kept by key, and the way that every clGet*Info returns one. */
#pragma once

#include "crane/base/bytes.h"
#include "crane/base/map.h"
#include "crane/base/opencl.h"

struct answers {
    struct map map;
};

/* Replaces any earlier answer. Returns false when out of memory. */
bool answers_put(struct answers *answers, uint64_t key, struct bytes value);
void answers_remove(struct answers *answers, uint64_t key);
/* Its data is NULL if there is none. Otherwise it is aligned, and has a NUL after it. */
struct bytes answers_get(const struct answers *answers, uint64_t key);
/* An answer of up to 8 bytes, or zero. */
uint64_t answers_number(const struct answers *answers, uint64_t key);
bool answers_next(const struct answers *answers, size_t *cursor, uint64_t *key,
                  struct bytes *value);
void answers_free(struct answers *answers);

/* The last three parameters of a clGet*Info. */
struct info {
    size_t capacity;
    void *value;
    size_t *size;
};

cl_int info_bytes(struct info info, struct bytes value);
cl_int info_text(struct info info, const char *text);
/* CL_INVALID_VALUE if there is no such answer. */
cl_int info_answer(struct info info, const struct answers *answers, uint64_t key);

#define info_value(info, type, value) info_bytes(info, (struct bytes){&(type){value}, sizeof(type)})
