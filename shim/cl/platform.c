#include "shim/cl/platform.h"

#include "shim/cl/hidden.h"
#include "shim/cl/usm.h"
#include "shim/remote/connection.h"

/* Static, because a loader keeps it across a fork. */
struct _cl_platform_id {
    const cl_icd_dispatch *dispatch;
} the_platform = {&dispatch_table};

void platform_start(cl_uint device_count, const struct answers *pool)
{
    uint64_t key;
    struct bytes value;
    for (size_t cursor = 0; answers_next(pool, &cursor, &key, &value); app.pooled = true)
        answers_put(&app.capabilities, key, value);

    for (cl_uint i = 0; i < device_count; i++) {
        cl_device_id device = device_at(i);
        *device = (struct _cl_device_id){{&dispatch_table, KIND_DEVICE, 1, 1}, .index = i};
        device->max_work_group = device_number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
        value = answers_get(&app.capabilities, answer_key(CL_DEVICE_MAX_WORK_ITEM_SIZES, i));
        if (value.data)
            memcpy(device->max_work_items, value.data, MIN(value.size, sizeof(size_t[3])));
        value = answers_get(&app.capabilities, answer_key(CRANE_WITHHELD_QUERIES, i));
        for (size_t j = 0; j < word_count(value); j++)
            answers_remove(&app.capabilities, answer_key((cl_uint)word_at(value, j), i));
        value = answers_get(&app.capabilities, answer_key(CRANE_WORK_GROUP_LIMITS, i));
        for (size_t j = 0; j < ARRAY_SIZE(device->work_group_limits); j++)
            device->work_group_limits[j] =
                j < word_count(value) ? word_at(value, j) : device->max_work_group;
        describe_pointers(device);
        map_put(&app.handles, (uintptr_t)device, device);
    }
    app.device_count = device_count;
}

bool platform_learn(struct bytes packets)
{
    for (struct message each; packet_take(&packets, &each) && each.op == OP_ANSWER;) {
        if ((uint32_t)each.answer.key >= CRANE_DRIVER_IDENTITY &&
            !answers_put(&app.capabilities, each.answer.key, each.answer.value))
            return false;
    }
    for (cl_uint i = 0; i < app.device_count; i++) {
        device_at(i)->local_memory_limit = device_number(device_at(i), CRANE_LOCAL_MEMORY_LIMIT);
        device_at(i)->first_unchecked_build =
            device_number(device_at(i), CRANE_FIRST_UNCHECKED_BUILD);
    }
    return true;
}

bool device_list_has(const struct device_list *list, cl_device_id device)
{
    for (cl_uint i = 0; i < list->count; i++) {
        if (list->devices[i] == device)
            return true;
    }
    return false;
}

void device_list_add(struct device_list *list, cl_device_id device)
{
    if (!device_list_has(list, device))
        list->devices[list->count++] = device;
}

cl_int info_devices(struct info info, const struct device_list *list)
{
    return info_bytes(info, (struct bytes){list->devices, list->count * sizeof(cl_device_id)});
}

uint64_t device_list_most(const struct device_list *list, cl_uint param)
{
    uint64_t most = 0;
    for (cl_uint i = 0; i < list->count; i++) {
        uint64_t number = device_number(list->devices[i], param);
        most = MAX(most, number);
    }
    return most;
}

cl_int devices_of_type(cl_device_type type, struct device_list *list)
{
    const cl_device_type known = CL_DEVICE_TYPE_DEFAULT | CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU |
                                 CL_DEVICE_TYPE_ACCELERATOR | CL_DEVICE_TYPE_CUSTOM;
    if (!(type & known))
        return CL_INVALID_DEVICE_TYPE;
    for (cl_uint i = 0; i < app.device_count; i++) {
        cl_device_type own = device_number(device_at(i), CL_DEVICE_TYPE) & ~CL_DEVICE_TYPE_DEFAULT;
        if (type & (i ? own : own | CL_DEVICE_TYPE_DEFAULT))
            device_list_add(list, device_at(i));
    }
    return list->count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

static bool is_platform(cl_platform_id platform)
{
    return app.device_count && (!platform || platform == &the_platform);
}

cl_int clGetPlatformIDs(cl_uint capacity, cl_platform_id *platforms, cl_uint *count)
{
    API_CALL();
    if (platforms ? !capacity : !count)
        return CL_INVALID_VALUE;
    if (count)
        *count = app.device_count ? 1 : 0;
    if (!app.device_count)
        return CL_PLATFORM_NOT_FOUND_KHR;
    if (platforms)
        platforms[0] = &the_platform;
    return CL_SUCCESS;
}

cl_int clIcdGetPlatformIDsKHR(cl_uint capacity, cl_platform_id *platforms, cl_uint *count)
{
    return clGetPlatformIDs(capacity, platforms, count);
}

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info param, size_t capacity,
                         void *value, size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!is_platform(platform))
        return CL_INVALID_PLATFORM;
    if (param == CL_PLATFORM_ICD_SUFFIX_KHR)
        return info_text(info, "CRANE");
    return param < CL_DEVICE_TYPE ? info_answer(info, answers_for_app(param), param)
                                  : CL_INVALID_VALUE;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint capacity,
                      cl_device_id *result, cl_uint *count)
{
    API_CALL();
    struct device_list list = {0};
    if (!is_platform(platform))
        return CL_INVALID_PLATFORM;
    if (result ? !capacity : !count)
        return CL_INVALID_VALUE;
    cl_int status = devices_of_type(type, &list);
    if (count)
        *count = list.count;
    if (result)
        memcpy(result, list.devices, MIN(capacity, list.count) * sizeof(cl_device_id));
    return status;
}

void record_keep(struct map *records, uint64_t key, uint64_t id, const struct message *message)
{
    struct record *record = record_new(id, message);
    if (record && !map_put(records, key, record))
        record_free(record);
}

static void note_query(cl_device_id device, cl_device_info param)
{
    uint64_t key = answer_key(param, device->index);
    if (map_get(&app.device_queries, key))
        return;
    uint64_t id = new_id();
    record_keep(&app.device_queries, key, id,
                &(struct message){OP_DEVICE_QUERY, .device_query = {id, device->index, param}});
}

/*
 * The one answer that changes: the free KiB, and the largest block. Once the app has left AMD's
 * driver, they are what it was shown less what it holds.
 */
static cl_int info_free_memory(struct info info, cl_device_id device)
{
    __attribute__((cleanup(answers_free))) struct answers now = {0};
    size_t told[2] = {SIZE_MAX, SIZE_MAX};
    cl_int status =
        ask_for(&(struct message){.op = OP_DESCRIBE_DEVICES}, &(struct request){.answers = &now});
    if (status)
        return status;
    uint64_t key = answer_key(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, device->index);
    uint64_t room = device_number(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    struct bytes driver = answers_get(&now, key);
    if (driver.data)
        memcpy(told, driver.data, MIN(driver.size, sizeof(told)));
    if (!driver.data || app.pooled)
        told[0] = MIN(told[0], (room - MIN(room, app.device_bytes)) >> 10);
    told[1] = MIN(told[1], told[0]);
    size_t size = answers_get(&app.capabilities, key).size;
    return info_bytes(info, (struct bytes){told, MIN(size, sizeof(told))});
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param, size_t capacity, void *value,
                       size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(device, KIND_DEVICE))
        return CL_INVALID_DEVICE;
    if (param == CL_DEVICE_PLATFORM)
        return info_value(info, cl_platform_id, &the_platform);
    if (param < CL_DEVICE_TYPE || param >= CRANE_DRIVER_IDENTITY)
        return CL_INVALID_VALUE;
    uint64_t key = answer_key(param, device->index);
    cl_int status = info_answer(info, answers_for_app(key), key);
    if (!status && value)
        note_query(device, param);
    if (!status && value && param == CL_DEVICE_GLOBAL_FREE_MEMORY_AMD)
        return info_free_memory(info, device);
    return status;
}

/* Root devices are not counted. */
cl_int clRetainDevice(cl_device_id device)
{
    API_CALL();
    return object_is(device, KIND_DEVICE) ? CL_SUCCESS : CL_INVALID_DEVICE;
}

cl_int clReleaseDevice(cl_device_id device)
{
    return clRetainDevice(device);
}

/* Both of these are hints. */
cl_int clUnloadCompiler(void)
{
    return CL_SUCCESS;
}

cl_int clUnloadPlatformCompiler(cl_platform_id platform)
{
    API_CALL();
    return platform && is_platform(platform) ? CL_SUCCESS : CL_INVALID_PLATFORM;
}

/* Only Crane's own: a driver's function would be handed Crane's handles. */
void *clGetExtensionFunctionAddress(const char *name)
{
    static const struct {
        const char *name;
        void *address;
    } functions[] = {
        {"clIcdGetPlatformIDsKHR", clIcdGetPlatformIDsKHR},
        {"clGetPlatformInfo", clGetPlatformInfo},
        {"clCreateProgramWithILKHR", clCreateProgramWithIL},
        {"clCreateCommandQueueWithPropertiesKHR", clCreateCommandQueueWithProperties},
        {"clGetKernelSubGroupInfoKHR", clGetKernelSubGroupInfoKHR},
    };
    for (size_t i = 0; name && i < ARRAY_SIZE(functions); i++) {
        if (!strcmp(name, functions[i].name))
            return functions[i].address;
    }
    return NULL;
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    if (platform != &the_platform || !name)
        return NULL;
    void *function = clGetExtensionFunctionAddress(name);
    if (function)
        return function;
    ENTER_CALL();
    if (!call.refused && !(function = usm_function(name)))
        hidden_note_call(name);
    return function;
}
