/* Writes what an #embed stands for to job->out. */
#pragma once

#include "shim/cl/includes/resolve.h"

void inc_embed(struct inc_job *job, const struct inc_target *target);
