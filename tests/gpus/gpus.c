#include "tests/gpus/gpus.h"

enum vendor vendor;

cl_int answer(const void *data, size_t length, size_t capacity, void *value, size_t *size)
{
    if (value && capacity < length)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, data, length);
    if (size)
        *size = length;
    return CL_SUCCESS;
}

void play_vendor(const char *name, cl_icd_dispatch *table)
{
    if (!strcmp(name, "nvidia"))
        vendor = NVIDIA;
    else if (!strcmp(name, "amd"))
        vendor = AMD;
    else if (!strcmp(name, "intel"))
        vendor = INTEL;
    else
        abort();
    play_identity(table);
    play_free_memory(table);
    play_limits(table);
    play_options(table);
    play_callbacks(table);
    play_transfers(table);
    play_failures(table);
}
