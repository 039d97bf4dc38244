/* Takes in folders, macros and -include, and returns the options for the driver. */
#pragma once

#include "shim/cl/includes/job.h"

const char *inc_read_options(struct inc_job *job, const char *options);
