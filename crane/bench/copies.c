/* A preload that adds the size of each long memcpy to the word in the file CRANE_BENCH_COPIES. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "crane/base/system.h"

#define LONG_COPY 2048

static _Atomic uint64_t *total;
/* The compiler would turn a plain call of it into one of memcpy. */
static void *(*volatile move)(void *, const void *, size_t) = memmove;

__attribute__((constructor)) static void open_total(void)
{
    const char *path = getenv("CRANE_BENCH_COPIES");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    void *word = mmap(NULL, sizeof(*total), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    total = word == MAP_FAILED ? NULL : word;
    close(file);
}

EXPORTED void *memcpy(void *restrict target, const void *restrict source, size_t size)
{
    if (total && size >= LONG_COPY)
        *total += size;
    return move(target, source, size);
}
