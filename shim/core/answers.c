#include "shim/core/answers.h"

struct answer {
    uint64_t key;
    size_t size;
    char data[];
};

bool answers_put(struct answers *answers, uint64_t key, struct bytes value)
{
    struct answer *earlier = map_get(&answers->map, key);
    struct answer *answer = calloc(1, sizeof(*answer) + value.size + 1);
    if (!answer || !map_put(&answers->map, key, answer)) {
        free(answer);
        return false;
    }
    answer->key = key;
    answer->size = value.size;
    if (value.size)
        memcpy(answer->data, value.data, value.size);
    free(earlier);
    return true;
}

void answers_remove(struct answers *answers, uint64_t key)
{
    struct answer *answer = map_get(&answers->map, key);
    if (answer)
        map_remove(&answers->map, key);
    free(answer);
}

struct bytes answers_get(const struct answers *answers, uint64_t key)
{
    struct answer *answer = map_get(&answers->map, key);
    return answer ? (struct bytes){answer->data, answer->size} : (struct bytes){0};
}

uint64_t answers_number(const struct answers *answers, uint64_t key)
{
    struct bytes value = answers_get(answers, key);
    uint64_t number = 0;
    if (value.data && value.size <= sizeof(number))
        memcpy(&number, value.data, value.size);
    return number;
}

bool answers_next(const struct answers *answers, size_t *cursor, uint64_t *key, struct bytes *value)
{
    struct answer *answer = map_next(&answers->map, cursor);
    if (answer) {
        *key = answer->key;
        *value = (struct bytes){answer->data, answer->size};
    }
    return answer;
}

void answers_free(struct answers *answers)
{
    void *answer;
    for (size_t cursor = 0; (answer = map_next(&answers->map, &cursor));)
        free(answer);
    map_free(&answers->map);
}

cl_int info_bytes(struct info info, struct bytes value)
{
    if (info.value && info.capacity < value.size)
        return CL_INVALID_VALUE;
    if (info.value && value.size)
        memcpy(info.value, value.data, value.size);
    if (info.size)
        *info.size = value.size;
    return CL_SUCCESS;
}

cl_int info_text(struct info info, const char *text)
{
    text = text ? text : "";
    return info_bytes(info, (struct bytes){text, strlen(text) + 1});
}

cl_int info_answer(struct info info, const struct answers *answers, uint64_t key)
{
    struct bytes value = answers_get(answers, key);
    return value.data ? info_bytes(info, value) : CL_INVALID_VALUE;
}
