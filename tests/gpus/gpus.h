/*
 * The ways of three vendors' GPU drivers, which discrete.c plays when DISCRETE_PLAYS names one.
 * Each file here is a layer: it patches the dispatch table, and calls what was there before.
 */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "crane/base/opencl.h"

enum vendor {
    NVIDIA,
    AMD,
    INTEL
};

extern enum vendor vendor;
/* Whether a callback runs before its event's status is brought up to date. */
extern bool calls_back_early;

/* Replies to a query as every clGet*Info does. */
cl_int answer(const void *data, size_t length, size_t capacity, void *value, size_t *size);
#define ANSWER(type, datum) answer(&(type){datum}, sizeof(type), capacity, value, size)
#define ANSWER_TEXT(text) answer(text, strlen(text) + 1, capacity, value, size)

void play_vendor(const char *name, cl_icd_dispatch *table);
/* This one is no vendor's, and lies under discrete.c. */
void play_hollow(const char *log, cl_icd_dispatch *table);

void play_identity(cl_icd_dispatch *table);
void play_free_memory(cl_icd_dispatch *table);
void play_limits(cl_icd_dispatch *table);
void play_options(cl_icd_dispatch *table);
void play_callbacks(cl_icd_dispatch *table);
void play_transfers(cl_icd_dispatch *table);
void play_failures(cl_icd_dispatch *table);
