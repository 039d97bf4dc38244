/*
 * What an app's commands pass before they reach a device that a more urgent app shares.
 *
 * A kernel cannot be taken back from a driver. So while such an app is present, this one keeps only
 * a short window of commands in flight. While that app has work, this one sends single commands,
 * and rests for many times as long as each has taken.
 */
#pragma once

#include "proxy/executor/sharing/activity.h"

/* Zero if a command may go now, or else when to ask again. One thread at a time may ask. */
int64_t gate_admit(struct activity *activity);
