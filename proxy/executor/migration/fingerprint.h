/* The fingerprints of fingerprint.cl, bit for bit, from the host's processors. */
#pragma once

#include <stdint.h>

#include "crane/base/bytes.h"

/*
 * Writes FINGERPRINT_SIZE bytes for each of `chunks`, which are words that number chunks of `data`.
 * `key` has SCAN_KEY_SIZE bytes. This cannot fail, and needs no lock.
 */
void fingerprint_chunks(struct bytes data, struct bytes chunks, const char *key, char *results);
