/*
 * The binaries that the app gets are envelopes: a build's recipe, with the driver's own binary as
 * a shortcut. Apps store them, so the format is fixed; docs/formats.md describes it.
 */
#pragma once

#include "crane/wire/codec.h"

/* Whether it claims to be an envelope, of any version and in any state. */
bool is_envelope(struct bytes binary);
/* Fails if it is damaged, or of a newer version. The fields point into `binary`. */
bool envelope_open(struct bytes binary, struct envelope_fields *envelope);
bool envelope_seal(struct buffer *binary, const struct envelope_fields *envelope);
