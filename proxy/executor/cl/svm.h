/*
 * Buffers that the app knows by an address: its SVM and its USM alike.
 *
 * A device that runs kernels in this process is given memory at the app's own address. Any other
 * has its driver's SVM, whose address the app takes over if it can. If it cannot, as after a move
 * between two such devices, the allocation is displaced. A launch's pointers are then translated,
 * but an address inside data is not, so all data that passes is searched for one.
 */
#pragma once

#include "proxy/executor/cl/command.h"

struct svm {
    struct node node;
    struct executor *executor;
    struct memory *memory;
    struct address_range in_app, on_device;
    struct address_range displaced; /* a copy of `in_app`, for its second set */
    size_t alignment;
    bool is_borrowed; /* the pages are the shim's, in this same process */
    bool is_mapped;
};

bool device_has_svm(const struct device *device);
bool device_takes_any_address(const struct device *device);

/* Before memory_create_handle. */
cl_int svm_attach(struct executor *executor, struct memory *memory,
                  const struct create_buffer_fields *fields);
void svm_detach(struct memory *memory);
/* Its address on the device, where there is memory from now on, or NULL. */
void *svm_acquire(struct svm *svm);
/* Frees the device's memory. All commands on it must have ended. */
void svm_release(struct svm *svm);

/* The device's pointer for one of the app's, or NULL if that has been freed. */
void *svm_translate(const struct executor *executor, uint64_t address);
/* Before the arguments of a launch in a context that has SVM. */
cl_int svm_begin_launch(struct command *command, struct function *function);

bool svm_search(const struct executor *executor, enum whose whose, struct bytes data);
/* For data on its way from or to the app, which is told the first time that it has a stray one. */
void svm_inspect_for_app(struct client *client, enum whose whose, struct bytes data);
/* For a migrator's runs, whose bytes lie end to end. */
void svm_inspect_runs(struct executor *executor, enum whose whose, struct bytes runs,
                      const char *data);
