#include "proxy/executor/migration/fingerprint.h"

#include <sched.h>

#include "crane/base/headroom.h"
#include "crane/base/system.h"
#include "crane/wire/codec.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define BLOCK 64
#define PAGE 4096

/* A few threads take all the bandwidth that memory has, and each must be worth starting. */
#define MAX_THREADS 8
#define CHUNKS_FOR_A_THREAD 64
#define ROOM_FOR_THREADS ((size_t)256 << 20)

static uint64_t nh(const char *block, const char *key)
{
    uint32_t words[BLOCK / 4], keys[BLOCK / 4];
    uint64_t sum = 0;
    memcpy(words, block, BLOCK);
    memcpy(keys, key, BLOCK);
    for (size_t i = 0; i < ARRAY_SIZE(words); i += 2)
        sum += (uint64_t)(words[i] + keys[i]) * (uint32_t)(words[i + 1] + keys[i + 1]);
    return sum;
}

#ifdef __x86_64__
/* Compilers do not find the widening multiply in the loop above. `size` is of whole blocks. */
__attribute__((target("avx2"))) static void nh_avx2(const char *data, size_t size, const char *key,
                                                    uint64_t sums[2])
{
    __m256i totals[2] = {0};
    for (size_t at = 0; at < size; at += sizeof(__m256i)) {
        /* The processor's own prefetching stops at the end of each page. */
        __builtin_prefetch(data + at + PAGE, 0, 2);
        __m256i words = _mm256_loadu_si256((const void *)(data + at));
#pragma GCC unroll 2
        for (size_t i = 0; i < 2; i++) {
            __m256i keys = _mm256_loadu_si256((const void *)(key + at + i * BLOCK));
            __m256i pairs = _mm256_add_epi32(words, keys);
            totals[i] =
                _mm256_add_epi64(totals[i], _mm256_mul_epu32(pairs, _mm256_srli_epi64(pairs, 32)));
        }
    }
    for (size_t i = 0; i < 2; i++) {
        for (size_t lane = 0; lane < 4; lane++)
            sums[i] += (uint64_t)totals[i][lane];
    }
}
#endif

static void fingerprint(const char *data, size_t size, const char *key, char *result)
{
    uint64_t sums[2] = {0};
    size_t at = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        at = size - size % BLOCK;
        nh_avx2(data, at, key, sums);
    }
#endif
    for (; at < size; at += BLOCK) {
        char padded[BLOCK] = {0};
        const char *block = size - at < BLOCK ? memcpy(padded, data + at, size - at) : data + at;
        sums[0] += nh(block, key + at);
        sums[1] += nh(block, key + at + BLOCK);
    }
    _Static_assert(sizeof(sums) == FINGERPRINT_SIZE, "a fingerprint is the two sums");
    memcpy(result, sums, sizeof(sums));
}

struct work {
    struct bytes data, chunks;
    const char *key;
    char *results;
    _Atomic size_t next;
};

static void *take_chunks(void *argument)
{
    /* Neighbours are taken together, so that prefetching runs on from one into the next. */
    const size_t batch = 8;
    struct work *work = argument;
    size_t count = word_count(work->chunks);
    for (size_t first; (first = (work->next += batch) - batch) < count;) {
        for (size_t i = first; i < MIN(first + batch, count); i++) {
            struct bytes rest = bytes_from(work->data, word_at(work->chunks, i) * CHUNK_SIZE);
            fingerprint(rest.data, MIN(rest.size, CHUNK_SIZE), work->key,
                        work->results + i * FINGERPRINT_SIZE);
        }
    }
    return NULL;
}

static size_t threads_for(size_t chunks)
{
    cpu_set_t cpus;
    size_t wanted = MIN(chunks / CHUNKS_FOR_A_THREAD, MAX_THREADS);
    if (wanted < 2 || sched_getaffinity(0, sizeof(cpus), &cpus) ||
        !has_headroom((struct headroom){.bytes = ROOM_FOR_THREADS}))
        return 1;
    return MIN(wanted, (size_t)CPU_COUNT(&cpus));
}

void fingerprint_chunks(struct bytes data, struct bytes chunks, const char *key, char *results)
{
    struct work work = {data, chunks, key, results};
    pthread_t others[MAX_THREADS];
    size_t wanted = threads_for(word_count(chunks)) - 1, started = 0;
    while (started < wanted && thread_start(&others[started], "crane-scan", take_chunks, &work))
        started++;
    take_chunks(&work);
    while (started)
        pthread_join(others[--started], NULL);
}
