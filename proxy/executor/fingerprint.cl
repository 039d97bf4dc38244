/*
 * A keyed 128-bit fingerprint of each listed chunk: NH, as in UMAC, twice, with the key shifted by
 * one block the second time. NH is a sum, so any number of lanes gives the same bits.
 * So does fingerprint.c, which must change with this.
 */
#define BLOCK 64

static inline ulong8 nh(uint16 block, global const uint *key)
{
    ulong8 pairs = as_ulong8(block + vload16(0, key));
    return (pairs & 0xffffffffUL) * (pairs >> 32);
}

static inline ulong sum(ulong8 v)
{
    return v.s0 + v.s1 + v.s2 + v.s3 + v.s4 + v.s5 + v.s6 + v.s7;
}

__attribute__((reqd_work_group_size(LANES, 1, 1))) kernel void
fingerprint(global const uchar *data, ulong size, global const ulong *chunks,
            global const uint *key, global ulong2 *results)
{
    ulong start = chunks[get_group_id(0)] * CHUNK_SIZE;
    uint length = min((ulong)CHUNK_SIZE, size - start), whole = length / BLOCK;
    uint lane = get_local_id(0);
    ulong8 first = 0, second = 0;

    data += start;
    for (uint i = lane; i < whole; i += LANES) {
        uint16 block = vload16(i, (global const uint *)data);
        first += nh(block, key + 16 * i);
        second += nh(block, key + 16 * i + 16);
    }
    if (lane == 0 && length % BLOCK) {
        uint words[16] = {0};
        for (uint i = 0; i < length % BLOCK; i++)
            words[i / 4] |= (uint)data[whole * BLOCK + i] << i % 4 * 8;
        first += nh(vload16(0, words), key + 16 * whole);
        second += nh(vload16(0, words), key + 16 * whole + 16);
    }
    ulong2 total = (ulong2)(sum(first), sum(second));

#if LANES > 1
    local ulong2 parts[LANES];
    parts[lane] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = 1; lane == 0 && i < LANES; i++)
        total += parts[i];
#endif
    if (lane == 0)
        results[get_group_id(0)] = total;
}
