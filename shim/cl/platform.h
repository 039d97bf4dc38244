/* The one platform that the app sees, and lists of its devices. */
#pragma once

#include "shim/cl/entry.h"
#include "shim/core/device.h"

/* Up to MAX_DEVICES of them, each at most once. */
struct device_list {
    cl_uint count;
    cl_device_id devices[MAX_DEVICES];
};

extern struct _cl_platform_id the_platform;

/* `pool` holds the answers that a pool narrows. */
void platform_start(cl_uint device_count, const struct answers *pool);
/* Takes the answers that come with a commit. They are Crane's own, which the app cannot read. */
bool platform_learn(struct bytes packets);
cl_int devices_of_type(cl_device_type type, struct device_list *list);

/* Records something that the app was told or allowed, under a key that is not in the map yet. */
void record_keep(struct map *records, uint64_t key, uint64_t id, const struct message *message);

bool device_list_has(const struct device_list *list, cl_device_id device);
void device_list_add(struct device_list *list, cl_device_id device);
cl_int info_devices(struct info info, const struct device_list *list);
/* The largest answer among the devices. */
uint64_t device_list_most(const struct device_list *list, cl_uint param);
