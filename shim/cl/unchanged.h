/*
 * What a buffer's mappings need not transfer.
 *
 * A map needs no read if no command has written the buffer since the shim last had those bytes.
 * Over a network, both directions also leave out the chunks whose hashes are the same at both ends.
 */
#pragma once

#include "shim/cl/memory.h"

/* A range of a buffer's root, and where it is in the host's memory. */
struct mapped_range {
    cl_mem root;
    size_t start, end;
    char *host;
};

/* Before a map that would read. Returns whether it need not, and may have it leave chunks out. */
bool unchanged_begin_map(struct command *command, struct mapped_range range);
/* After the read of a map has been submitted. `stamp` is unchanged_stamp from before that. */
void unchanged_end_map(const struct command *command, struct mapped_range range, uint64_t stamp,
                       bool will_write);
/* Zero if the order of this command and others that may write the buffer is not certain. */
uint64_t unchanged_stamp(const struct command *command, cl_mem root);

/* Adds the pairs of offsets between which an unmap has to write. */
void unchanged_find_runs(const struct command *command, struct mapped_range range,
                         struct buffer *runs);
/* After those writes, of which there were `count`. */
void unchanged_end_unmap(struct mapped_range range, uint64_t stamp, size_t count);
void unchanged_free(cl_mem root);
