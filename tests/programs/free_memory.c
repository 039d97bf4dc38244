/* Holds 4 MiB, and prints what AMD's query says is free, three times over. */
#include "check.h"

#define CL_DEVICE_GLOBAL_FREE_MEMORY_AMD 0x4039

int main(void)
{
    setup("");
    struct buffer data = make_buffer(0, 4 * MIB / WORD, 1);
    printf("of %zu KiB\n", (size_t)DEVICE_INFO(cl_ulong, CL_DEVICE_GLOBAL_MEM_SIZE) >> 10);
    for (int i = 0; i < 3; i++) {
        size_t kib[2];
        stop("asking");
        CL(clGetDeviceInfo(device, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, sizeof(kib), kib, NULL));
        printf("%zu %zu\n", kib[0], kib[1]);
    }
    verify("data", data);
    return 0;
}
