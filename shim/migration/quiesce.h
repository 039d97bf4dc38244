#pragma once

#include "shim/core/app.h"

/*
 * For a closed gate. Afterwards every command that was sent has finished and been reported, and no
 * call is halfway. It fails at the deadline, or once the gate has opened or the worker has ended.
 */
bool quiesce(int64_t deadline);
