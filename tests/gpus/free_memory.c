/*
 * Free memory, as AMD's driver and NVIDIA's NVML tell it: this library also serves as
 * libnvidia-ml.so.1. It is the number of bytes in the file that DISCRETE_FREE_MEMORY names.
 */
#include <stdio.h>

#include "tests/gpus/gpus.h"

#define UUID_TEXT "GPU-30313233-3435-3637-3839-616263646566"
#define UUID_BYTES "0123456789abcdef"

enum {
    NVML_SUCCESS,
    NVML_ERROR_NOT_FOUND = 6
};

static cl_icd_dispatch below;

static size_t free_bytes(void)
{
    char line[32];
    const char *path = getenv("DISCRETE_FREE_MEMORY");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file || !fgets(line, sizeof(line), file) || fclose(file))
        abort();
    return strtoull(line, NULL, 10);
}

int nvmlInitWithFlags(unsigned flags)
{
    return flags ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}

int nvmlShutdown(void)
{
    return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
    *device = &below;
    return strcmp(uuid, UUID_TEXT) ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long total_free_used[3])
{
    total_free_used[1] = free_bytes();
    return device == &below ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

static cl_int device_info(cl_device_id device, cl_device_info param, size_t capacity, void *value,
                          size_t *size)
{
    if (vendor == NVIDIA && param == CL_DEVICE_UUID_KHR)
        return answer(UUID_BYTES, CL_UUID_SIZE_KHR, capacity, value, size);
    if (vendor == AMD && param == CL_DEVICE_GLOBAL_FREE_MEMORY_AMD) {
        size_t in_all_and_largest[2] = {free_bytes() >> 10, free_bytes() >> 11};
        return answer(in_all_and_largest, sizeof(in_all_and_largest), capacity, value, size);
    }
    return below.clGetDeviceInfo(device, param, capacity, value, size);
}

void play_free_memory(cl_icd_dispatch *table)
{
    below = *table;
    if (getenv("DISCRETE_FREE_MEMORY"))
        table->clGetDeviceInfo = device_info;
}
