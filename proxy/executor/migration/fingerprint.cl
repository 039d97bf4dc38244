/*
 * A keyed 128-bit fingerprint of each chunk: NH, as in UMAC, twice, with the key shifted by one
 * block the second time. NH is a sum, so any number of lanes gives the same bits.
 * So does fingerprint.c, which must change with this.
 */
#define BLOCK 64
#define VECTOR 16

static inline ulong nh(uint4 words)
{
    return (ulong)words.x * words.y + (ulong)words.z * words.w;
}

static inline ulong2 nh_twice(uint4 words, global const uint4 *key)
{
    return (ulong2)(nh(words + key[0]), nh(words + key[BLOCK / VECTOR]));
}

/* Bytes from `length` on are zeros. */
static inline uint4 gather(global const uchar *data, uint start, uint length)
{
    uint4 words = 0;
    for (uint word = 0; word < 4; word++) {
        words = (uint4)(words.yzw, 0);
        for (uint i = 0; i < 4 && start + 4 * word + i < length; i++)
            words.w |= (uint)data[start + 4 * word + i] << 8 * i;
    }
    return words;
}

/* Neighbouring lanes load neighbouring vectors, which a GPU makes into one wide load. */
static inline ulong2 share_of_lane(global const uchar *data, uint length, global const uint4 *key)
{
    /* Only CL_MEM_USE_HOST_PTR memory can be out of alignment. */
    uint whole = (size_t)data % VECTOR ? 0 : length / VECTOR;
    uint padded = (length + BLOCK - 1) / BLOCK * (BLOCK / VECTOR);
    uint i = get_local_id(0);
    ulong2 total = 0;

#pragma unroll 4
    for (; i < whole; i += LANES)
        total += nh_twice(((global const uint4 *)data)[i], key + i);
    for (; i < padded; i += LANES)
        total += nh_twice(gather(data, i * VECTOR, length), key + i);
    return total;
}

/*
 * Takes `count` chunks: those of `list`, or without one, those from `first` on. `data` holds the
 * allocation from the chunk `origin` up to the byte `end`.
 *
 * Without a baseline, `results` gets each fingerprint. With one, its first word counts those that
 * differ from the baseline's, and up to `limit` of them follow in any order, each after its chunk.
 *
 * tests/gpus/hollow.c knows these parameters.
 */
__attribute__((reqd_work_group_size(LANES, 1, 1))) kernel void
fingerprint(global const uchar *data, ulong origin, ulong end, global const ulong *list,
            ulong first, ulong count, global const uint4 *key, global const ulong2 *baseline,
            ulong limit, global ulong *results)
{
    local ulong2 shares[LANES];

    for (ulong i = get_group_id(0); i < count; i += get_num_groups(0)) {
        ulong chunk = list ? list[i] : first + i;
        uint length = end - chunk * CHUNK_SIZE < CHUNK_SIZE ? end % CHUNK_SIZE : CHUNK_SIZE;
        shares[get_local_id(0)] = share_of_lane(data + (chunk - origin) * CHUNK_SIZE, length, key);
        barrier(CLK_LOCAL_MEM_FENCE);

        if (get_local_id(0) == 0) {
            ulong2 total = 0;
            for (uint lane = 0; lane < LANES; lane++)
                total += shares[lane];
            if (!baseline) {
                results[2 * i] = total.x;
                results[2 * i + 1] = total.y;
            } else if (total.x != baseline[chunk].x || total.y != baseline[chunk].y) {
                ulong slot = atomic_inc((volatile global uint *)results);
                if (slot < limit) {
                    results[1 + 3 * slot] = chunk;
                    results[2 + 3 * slot] = total.x;
                    results[3 + 3 * slot] = total.y;
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
