/*
 * A baseline is the fingerprints of what a sink holds of one allocation. It lies where the scanner
 * works, on the device if that runs the kernel, so a comparison yields only the chunks that differ.
 *
 * A comparison changes nothing. The migrator notes what the sink has really stored, which is why a
 * chunk that changes after its scan, or changes back, is found again.
 */
#pragma once

#include "proxy/executor/migration/scan.h"

void free_baselines(struct scanner *scanner);
void drop_baselines(struct executor *executor, const struct memory *memory);
