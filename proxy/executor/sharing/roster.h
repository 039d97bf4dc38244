/*
 * Who uses a device, how urgently, and whether they have work. It is a file that the executors of
 * one user on one machine all map, so a priority takes effect with no message to anybody.
 *
 * A member holds a robust mutex, which shows its death. Its claim to have work runs out by itself.
 */
#pragma once

#include "proxy/executor/core/state.h"

struct roster;
struct member;

struct membership {
    struct roster *roster;
    struct member *own;
    _Atomic uint32_t generation; /* of the roster, at the last look */
};

/* `prefix` starts the file's path. One thread must join and leave, and live in between. */
bool roster_join(struct membership *membership, const char *prefix, const struct device *device,
                 int64_t priority);
void roster_leave(struct membership *membership);

bool roster_has_changed(const struct membership *membership);
/* Sets what is true, and leaves the other as it is. */
void roster_look(struct membership *membership, bool *has_above, bool *has_below);

void roster_claim(struct membership *membership, int64_t until);
/* When the claims of more urgent members end. */
int64_t roster_claimed_until(const struct membership *membership);
