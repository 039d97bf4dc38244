/* A long run of bytes that grows at one end and is trimmed at the other. See docs/formats.md. */
#pragma once

#include "crane/base/bytes.h"

/* The newest bytes stay in memory, and the others go to a file, a block at a time. */
#define SPOOL_MEMORY ((size_t)128 << 20)
#define SPOOL_BLOCK ((size_t)4 << 20)

/* Positions count from the first byte ever added. The memory and the file are both rings. */
struct spool {
    uint64_t start, end;
    uint64_t spilled; /* the blocks before this position have left the memory */
    uint64_t limit;
    char *memory;
    const char *folder;
    int file;
    uint64_t *checksums; /* of each block in the file */
};

struct spool_reader {
    uint64_t position;
    struct buffer block; /* the one that was last read from the file */
    uint64_t block_start;
};

/* All that can fail set errno. It is EOVERFLOW beyond the limit, and EBADMSG for a damaged file. */
bool spool_open(struct spool *spool, const char *folder, uint64_t limit);
void spool_close(struct spool *spool);
bool spool_add(struct spool *spool, struct bytes bytes);
void spool_trim(struct spool *spool, uint64_t position);
/* Appends the next `size` bytes to `out`. */
bool spool_read(const struct spool *spool, struct spool_reader *reader, size_t size,
                struct buffer *out);
