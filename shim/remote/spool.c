#include "shim/remote/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "crane/base/hash.h"
#include "crane/base/private.h"

/* The first and the last block of the spool may both be partial. */
static size_t slot_count(const struct spool *spool)
{
    return spool->limit / SPOOL_BLOCK + 2;
}

static size_t slot_of(const struct spool *spool, uint64_t position)
{
    return position / SPOOL_BLOCK % slot_count(spool);
}

bool spool_open(struct spool *spool, const char *folder, uint64_t limit)
{
    *spool = (struct spool){.limit = limit, .folder = folder, .file = -1};
    void *memory = mmap(NULL, SPOOL_MEMORY, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    /* Or each of the app's forks would make every page of it fault again. */
    madvise(memory, SPOOL_MEMORY, MADV_DONTFORK);
    spool->memory = memory;
    if ((spool->checksums = calloc(slot_count(spool), sizeof(*spool->checksums))))
        return true;
    munmap(memory, SPOOL_MEMORY);
    return false;
}

void spool_close(struct spool *spool)
{
    munmap(spool->memory, SPOOL_MEMORY);
    private_close(spool->file);
    free(spool->checksums);
}

/* Not O_TMPFILE, which NFS lacks. */
static long create_file(void *folder)
{
    AUTO_BUFFER(path);
    buffer_printf(&path, "%s/.journal-XXXXXX", (const char *)folder);
    int file = path.failed ? -1 : mkostemp(path.data, O_CLOEXEC);
    if (file >= 0)
        unlink(path.data);
    return file;
}

struct transfer {
    int file;
    char *block;
    off_t offset;
    bool writing;
};

static long transfer_block(void *argument)
{
    const struct transfer *io = argument;
    for (size_t done = 0; done < SPOOL_BLOCK;) {
        off_t at = io->offset + (off_t)done;
        ssize_t size = io->writing ? pwrite(io->file, io->block + done, SPOOL_BLOCK - done, at)
                                   : pread(io->file, io->block + done, SPOOL_BLOCK - done, at);
        if (!size)
            errno = EBADMSG;
        if (size <= 0)
            return -1;
        done += (size_t)size;
    }
    return 0;
}

static bool transfer(const struct spool *spool, uint64_t position, char *block, bool writing)
{
    struct transfer io = {spool->file, block, (off_t)(slot_of(spool, position) * SPOOL_BLOCK),
                          writing};
    return !private_call_blocking(transfer_block, &io);
}

static bool spill_block(struct spool *spool)
{
    char *block = spool->memory + spool->spilled % SPOOL_MEMORY;
    if (spool->file < 0)
        spool->file = (int)private_call_blocking(create_file, (void *)spool->folder);
    if (spool->file < 0 || !transfer(spool, spool->spilled, block, true))
        return false;
    spool->checksums[slot_of(spool, spool->spilled)] = XXH3_64bits(block, SPOOL_BLOCK);
    spool->spilled += SPOOL_BLOCK;
    return true;
}

bool spool_add(struct spool *spool, struct bytes bytes)
{
    if (spool->end - spool->start + bytes.size > spool->limit) {
        errno = EOVERFLOW;
        return false;
    }
    while (bytes.size) {
        if (spool->end - spool->spilled == SPOOL_MEMORY && !spill_block(spool))
            return false;
        size_t size = MIN(bytes.size, SPOOL_BLOCK - spool->end % SPOOL_BLOCK);
        memcpy(spool->memory + spool->end % SPOOL_MEMORY, bytes.data, size);
        spool->end += size;
        bytes = bytes_from(bytes, size);
    }
    return true;
}

struct hole {
    const struct spool *spool;
    uint64_t start, end;
};

/* Where the file system cannot do this, the file still never grows beyond the limit. */
static long free_blocks(void *argument)
{
    const struct hole *hole = argument;
    for (uint64_t at = hole->start; at < hole->end; at += SPOOL_BLOCK)
        fallocate(hole->spool->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(slot_of(hole->spool, at) * SPOOL_BLOCK), SPOOL_BLOCK);
    return 0;
}

void spool_trim(struct spool *spool, uint64_t position)
{
    struct hole hole = {spool, spool->start - spool->start % SPOOL_BLOCK,
                        position - position % SPOOL_BLOCK};
    spool->start = position;
    if (hole.end < spool->spilled) {
        private_call_blocking(free_blocks, &hole);
        return;
    }
    spool->spilled = hole.end;
    private_close(spool->file);
    spool->file = -1;
}

static const char *load_block(const struct spool *spool, struct spool_reader *reader)
{
    uint64_t start = reader->position - reader->position % SPOOL_BLOCK;
    if (start >= spool->spilled)
        return spool->memory + start % SPOOL_MEMORY;
    if (reader->block.size && reader->block_start == start)
        return reader->block.data;
    buffer_clear(&reader->block);
    if (!buffer_reserve(&reader->block, SPOOL_BLOCK) ||
        !transfer(spool, start, reader->block.data, false))
        return NULL;
    if (XXH3_64bits(reader->block.data, SPOOL_BLOCK) != spool->checksums[slot_of(spool, start)]) {
        errno = EBADMSG;
        return NULL;
    }
    reader->block.size = SPOOL_BLOCK;
    reader->block_start = start;
    return reader->block.data;
}

bool spool_read(const struct spool *spool, struct spool_reader *reader, size_t size,
                struct buffer *out)
{
    if (reader->position < spool->start || size > spool->end - reader->position) {
        errno = EBADMSG;
        return false;
    }
    while (size) {
        const char *block = load_block(spool, reader);
        if (!block)
            return false;
        size_t offset = reader->position % SPOOL_BLOCK, step = MIN(size, SPOOL_BLOCK - offset);
        buffer_add(out, (struct bytes){block + offset, step});
        reader->position += step;
        size -= step;
    }
    return !out->failed;
}
