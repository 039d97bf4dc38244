/*
 * Whether the app has work on its device, which only the driver knows.
 *
 * A thread samples that while the app is active, for the operator's figures and for the rosters.
 * It polls markers, since a driver's wait may spin on a core, and its callbacks may come late.
 */
#pragma once

#include "proxy/executor/sharing/roster.h"

/* How far a less urgent app has got with its window of commands. See gate.h. */
struct gate {
    unsigned commands, window;
    int64_t opened_at, admitted_at, rests_until;
};

struct activity {
    struct executor *executor;
    char *prefix;
    int64_t priority;
    pthread_t thread;
    _Atomic uint32_t changes; /* a futex */
    _Atomic bool sleeps, stops;

    struct membership memberships[MAX_DEVICES];
    _Atomic size_t membership_count;
    _Atomic bool has_above, has_below;
    struct gate gate;

    _Atomic int64_t busy_time, unfinished_at, used_at;
    _Atomic unsigned busy_permille; /* of the last second or so */
};

/* Without it, the app neither yields to others nor is measured. */
void activity_start(struct executor *executor, const char *prefix, int64_t priority);
/* With no lock held. */
void activity_stop(struct executor *executor);

/* For each message of the app's that may be work for the device. */
void activity_note_work(struct activity *activity);
/* Brings `has_above` and `has_below` up to date. It needs no lock. */
void activity_look_around(struct activity *activity);
/* Any thread may ask. */
unsigned activity_busy_permille(const struct activity *activity);
/* It never waits. It takes the executor's lock, unless that is taken. */
bool activity_is_unfinished(struct activity *activity);
