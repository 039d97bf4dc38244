#include "proxy/executor/core/device.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>

#include "proxy/executor/core/client.h"
#include "proxy/executor/core/state.h"

#define MAX_PLATFORMS 16

typedef cl_int list_platforms_fn(cl_uint, cl_platform_id *, cl_uint *);

static void free_device(struct device *device)
{
    free(device->name);
    free(device->platform_name);
    free(device->identity);
}

static bool identify(struct device *device)
{
    struct buffer name = {0}, platform_name = {0}, identity = {0};
    AUTO_BUFFER(version);
    AUTO_BUFFER(driver);
    bool ok = !READ_INFO(&name, clGetDeviceInfo, device->id, CL_DEVICE_NAME) &&
              !READ_INFO(&platform_name, clGetPlatformInfo, device->platform, CL_PLATFORM_NAME) &&
              !READ_INFO(&version, clGetDeviceInfo, device->id, CL_DEVICE_VERSION) &&
              !READ_INFO(&driver, clGetDeviceInfo, device->id, CL_DRIVER_VERSION) &&
              !CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_TYPE, device->type) &&
              !CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_GLOBAL_MEM_SIZE, device->memory);
    if (ok) {
        buffer_printf(&identity, "%s\n%s\n%s", platform_name.data, name.data, driver.data);
        const char *number = version.data + strcspn(version.data, "123456789");
        if (strlen(number) >= 3)
            device->version = (unsigned)((number[0] - '0') * 100 + (number[2] - '0') * 10);
    }
    device->name = name.data;
    device->platform_name = platform_name.data;
    device->identity = identity.data;
    return ok && device->version >= 120 && !identity.failed;
}

static void add_platform(struct buffer *devices, cl_platform_id platform)
{
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    for (size_t i = 0; i < devices->size / sizeof(struct device); i++) {
        if (((struct device *)devices->data)[i].platform == platform)
            return;
    }
    if (CL(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count))
        return;
    for (size_t i = 0; i < MIN(count, MAX_DEVICES); i++) {
        struct device device = {.platform = platform, .id = ids[i], .position = (unsigned)i};
        if (identify(&device) && buffer_reserve(devices, sizeof(device))) {
            buffer_add(devices, BYTES_OF(device));
        } else {
            debug("skipping a device that is older than OpenCL 1.2, or does not say");
            free_device(&device);
        }
    }
}

static void add_library(struct buffer *devices, const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        complain("skipping an OpenCL driver: %s", dlerror());
        return;
    }
    void *(*find)(const char *) = dlsym(library, "clGetExtensionFunctionAddress");
    list_platforms_fn *list_platforms = find ? find("clIcdGetPlatformIDsKHR") : NULL;
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (!list_platforms || list_platforms(MAX_PLATFORMS, platforms, &count))
        return;
    for (size_t i = 0; i < MIN(count, MAX_PLATFORMS); i++)
        add_platform(devices, platforms[i]);
}

/*
 * A selector is empty, or part of a device's name or its platform's, in any case. Or it is numbers
 * of devices, joined by plus signs.
 */
static bool matches(const struct device *device, size_t number, size_t count, const char *selector)
{
    bool is_listed = false;
    for (char *end = (char *)selector; isdigit((unsigned char)*end); end++) {
        unsigned long wanted = strtoul(end, &end, 10);
        /* "4090" is more likely a name than a number. */
        if (wanted >= MAX(count, 100) || (*end && *end != '+'))
            break;
        is_listed |= wanted == number;
        if (!*end)
            return is_listed;
    }
    return strcasestr(device->name, selector) || strcasestr(device->platform_name, selector) ||
           (!strcasecmp(selector, "pocl") && is_pocl(device->platform_name));
}

void load_drivers(struct executor *executor, const char *libraries, const char *restriction)
{
    struct buffer found = {0};
    AUTO_FREE char *lines = strdup(libraries);
    char *rest = lines;
    for (char *path; rest && (path = strtok_r(rest, "\n", &rest));)
        add_library(&found, path);

    size_t count = found.size / sizeof(struct device);
    executor->devices = (struct device *)found.data;
    for (size_t i = 0; i < count; i++) {
        if (matches(&executor->devices[i], i, count, restriction))
            executor->devices[executor->device_count++] = executor->devices[i];
        else
            free_device(&executor->devices[i]);
    }
}

void free_devices(struct executor *executor)
{
    for (size_t i = 0; i < executor->device_count; i++)
        free_device(&executor->devices[i]);
    free(executor->devices);
}

const struct device *device_for(const struct executor *executor, uint64_t index)
{
    return executor->selected_count ? executor->selected[index % executor->selected_count] : NULL;
}

static void send_if_known(struct client *client, uint64_t tag, size_t number, cl_device_info param)
{
    AUTO_BUFFER(value);
    if (!READ_INFO(&value, clGetDeviceInfo, client->executor->devices[number].id, param))
        send_answer(client, tag, answer_key(param, number), buffer_bytes(&value));
}

struct job *run_list_devices(struct client *client, const struct message *message)
{
    const struct executor *executor = client->executor;
    for (size_t i = 0; i < executor->device_count; i++) {
        const struct device *device = &executor->devices[i];
        uint64_t tag = message->tag;
        send_answer(client, tag, answer_key(CL_DEVICE_NAME, i), text_bytes(device->name));
        send_answer(client, tag, answer_key(CL_PLATFORM_NAME, i),
                    text_bytes(device->platform_name));
        send_answer(client, tag, answer_key(CL_DEVICE_TYPE, i), BYTES_OF(device->type));
        send_answer(client, tag, answer_key(CL_DEVICE_GLOBAL_MEM_SIZE, i),
                    BYTES_OF(device->memory));
        send_if_known(client, tag, i, CL_DEVICE_UUID_KHR);
        send_if_known(client, tag, i, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD);
    }
    send_reply(client, message->tag, (struct reply_fields){.value = executor->device_count});
    return NULL;
}

static int merit(const struct device *device)
{
    return device->type & CL_DEVICE_TYPE_GPU ? 2 : device->type & CL_DEVICE_TYPE_CPU ? 0 : 1;
}

/* Takes the best device that matches, then the others on its platform that do. */
struct job *run_select_devices(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    AUTO_FREE char *selector = bytes_dup(message->select_devices.selector);
    if (!selector || executor->adopted || executor->objects.count)
        return reply(client, message, CL_INVALID_OPERATION);

    executor->selected_count = 0;
    for (int wanted = 2; wanted >= 0; wanted--) {
        for (size_t i = 0; i < executor->device_count; i++) {
            const struct device *device = &executor->devices[i], *first = device_for(executor, 0);
            if (merit(device) == wanted && !(i < 64 && executor->hidden_devices >> i & 1) &&
                (!first || first->platform == device->platform) &&
                matches(device, i, executor->device_count, selector))
                executor->selected[executor->selected_count++] = device;
        }
    }
    return reply(client, message, executor->selected_count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND);
}

struct job *run_read_clock(struct client *client, const struct message *message)
{
    const struct device *device = device_for(client->executor, message->read_clock.device);
    cl_ulong device_time = 0, host_time = 0, resolution = 0;
    if (device && device->version >= 210)
        CL_GET(clGetPlatformInfo, device->platform, CL_PLATFORM_HOST_TIMER_RESOLUTION, resolution);
    cl_int status = resolution ? CL(clGetDeviceAndHostTimer, device->id, &device_time, &host_time)
                               : CL_INVALID_OPERATION;
    send_reply(client, message->tag, (struct reply_fields){status, .value = device_time});
    return NULL;
}

bool is_discrete(const struct device *device)
{
    cl_bool unified = CL_FALSE;
    CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_HOST_UNIFIED_MEMORY, unified);
    return !unified && !(device->type & CL_DEVICE_TYPE_CPU);
}

bool runs_native_kernels(const struct device *device)
{
    cl_device_exec_capabilities capabilities = 0;
    CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_EXECUTION_CAPABILITIES, capabilities);
    return device->type & CL_DEVICE_TYPE_CPU && capabilities & CL_EXEC_NATIVE_KERNEL;
}
