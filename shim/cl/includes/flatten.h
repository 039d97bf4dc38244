/* Appends the source, with its headers, to job->out. */
#pragma once

#include "shim/cl/includes/job.h"

void inc_flatten(struct inc_job *job, struct inc_file *source);
