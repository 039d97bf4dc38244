/* What a device looks like through Crane: its own answers, less whatever cannot move. */
#include <fnmatch.h>

#include "proxy/executor/cl/opencl3.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/client.h"
#include "queries.h"

/* OpenCL 2.x requires SVM, and 3.1 requires more than Crane carries. 3.0 lets both be absent. */
#define NEWEST_VERSION CL_MAKE_VERSION(3, 0, 0)

static bool listed(const char *const *patterns, const char *name)
{
    for (; *patterns; patterns++) {
        if (!fnmatch(*patterns, name, 0))
            return true;
    }
    return false;
}

static void filter_words(struct buffer *value)
{
    struct buffer kept = {0};
    char *rest = value->data;
    buffer_printf(&kept, "%s", "");
    for (char *name; (name = strtok_r(rest, " ", &rest));) {
        if (listed(passed_extensions, name))
            buffer_printf(&kept, "%s%s", kept.size ? " " : "", name);
    }
    buffer_free(value);
    *value = kept;
    value->size += !kept.failed;
}

static void filter_names(struct buffer *value, cl_uint param)
{
    cl_name_version *entries = (cl_name_version *)value->data;
    size_t kept = 0;
    for (size_t i = 0; i < value->size / sizeof(*entries); i++) {
        /* Intel leaves stack contents after a name, which would make one model look like two. */
        size_t length = strnlen(entries[i].name, sizeof(entries[i].name));
        memset(entries[i].name + length, 0, sizeof(entries[i].name) - length);
        bool keep =
            param == CL_DEVICE_OPENCL_C_ALL_VERSIONS ? entries[i].version <= NEWEST_VERSION
            : param == CL_DEVICE_OPENCL_C_FEATURES
                ? !listed(hidden_features, entries[i].name)
                : param == CL_DEVICE_ILS_WITH_VERSION || listed(passed_extensions, entries[i].name);
        if (keep)
            entries[kept++] = entries[i];
    }
    value->size = kept * sizeof(*entries);
}

/* Rewrites the version in "OpenCL 2.1 ..." or "OpenCL C 3.1 ...". NULL leaves a 2.x as it is. */
static void limit_version(char *text, const char *instead_of_2)
{
    char *number = text + strcspn(text, "123456789");
    const char *shown = *number == '2' ? instead_of_2 : *number > '2' ? "3.0" : NULL;
    if (shown && strlen(number) >= 3)
        memcpy(number, shown, sizeof(char[3]));
}

static void mask(struct buffer *value, const struct device *device, cl_uint param)
{
    switch (param) {
    case CL_PLATFORM_EXTENSIONS:
    case CL_DEVICE_EXTENSIONS:
        filter_words(value);
        break;
    case CL_PLATFORM_EXTENSIONS_WITH_VERSION:
    case CL_DEVICE_EXTENSIONS_WITH_VERSION:
    case CL_DEVICE_ILS_WITH_VERSION:
    case CL_DEVICE_OPENCL_C_FEATURES:
    case CL_DEVICE_OPENCL_C_ALL_VERSIONS:
        filter_names(value, param);
        break;
    /* Apps put 3.0's queries to any device of a 3.0 platform, which one of 1.2 would refuse. */
    case CL_PLATFORM_VERSION:
    case CL_DEVICE_VERSION:
        limit_version(value->data, device->version < 200 ? "1.2" : "3.0");
        break;
    case CL_DEVICE_OPENCL_C_VERSION:
        limit_version(value->data, NULL);
        break;
    /* The timers came with 2.1, and ROCm's platform is of that version while its devices are not.
     */
    case CL_PLATFORM_HOST_TIMER_RESOLUTION:
        if (device->version < 210)
            memset(value->data, 0, value->size);
        break;
    case CL_PLATFORM_NUMERIC_VERSION:
    case CL_DEVICE_NUMERIC_VERSION:
        if (value->size == sizeof(cl_version) &&
            (device->version >= 200 || *(cl_version *)value->data > NEWEST_VERSION))
            *(cl_version *)value->data = NEWEST_VERSION;
        break;
    case CL_DEVICE_EXECUTION_CAPABILITIES:
        value->data[0] &= CL_EXEC_KERNEL;
        break;
    /* Apps key their binary caches on this, and Crane's binaries are not the driver's. */
    case CL_DRIVER_VERSION:
        value->size = strlen(value->data);
        buffer_add(value, BYTES_OF("+crane"));
        break;
    default:
        break;
    }
}

static void describe_query(struct client *client, uint64_t tag, size_t index, cl_uint param)
{
    static const char zeros[8];
    const struct device *device = client->executor->selected[index];
    for (size_t i = 0; i < ARRAY_SIZE(absent_queries); i++) {
        if (absent_queries[i].param == param) {
            send_answer(client, tag, answer_key(param, index),
                        (struct bytes){zeros, absent_queries[i].size});
            return;
        }
    }
    AUTO_BUFFER(value);
    cl_int status = param < CL_DEVICE_TYPE
                        ? READ_INFO(&value, clGetPlatformInfo, device->platform, param)
                        : READ_INFO(&value, clGetDeviceInfo, device->id, param);
    if (status && !derive_opencl3_answer(&value, device, param))
        return;
    mask(&value, device, param);
    send_answer(client, tag, answer_key(param, index), buffer_bytes(&value));
}

static void describe_hidden(struct client *client, uint64_t tag, size_t index)
{
    AUTO_BUFFER(names);
    for (size_t i = 0; i < ARRAY_SIZE(hidden); i++) {
        AUTO_BUFFER(value);
        if (READ_INFO(&value, clGetDeviceInfo, client->executor->selected[index]->id,
                      hidden[i].param))
            continue;
        const char *sign = hidden[i].sign;
        int bits = 0;
        for (size_t j = 0; j < value.size; j++)
            bits |= (unsigned char)value.data[j];
        if (!*sign ? bits : !sign[1] ? bits & *sign : strstr(value.data, sign) != NULL)
            buffer_printf(&names, "%s\n", hidden[i].name);
    }
    send_answer(client, tag, answer_key(CRANE_HIDDEN, index), buffer_bytes(&names));
}

/* USM is made of the driver's SVM, and is shown only where the driver has both. */
static void describe_pointers(struct client *client, uint64_t tag, size_t index)
{
    const struct device *device = client->executor->selected[index];
    cl_bitfield words[5] = {device_has_svm(device) ? CL_DEVICE_SVM_COARSE_GRAIN_BUFFER : 0};
    for (cl_uint i = 1; words[0] && i < ARRAY_SIZE(words); i++) {
        CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL + i - 1,
               words[i]);
        words[i] &=
            CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL | CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL;
    }
    send_answer(client, tag, answer_key(CRANE_POINTERS, index), BYTES_OF(words));
}

struct job *run_describe_devices(struct client *client, const struct message *message)
{
    const struct executor *executor = client->executor;
    for (size_t index = 0; index < executor->selected_count; index++) {
        const struct device *device = executor->selected[index];
        uint64_t number = (uint64_t)(device - executor->devices);
        for (size_t i = 0; i < ARRAY_SIZE(captured_ranges); i++) {
            for (cl_uint param = captured_ranges[i].first; param <= captured_ranges[i].last;
                 param++)
                describe_query(client, message->tag, index, param);
        }
        describe_hidden(client, message->tag, index);
        describe_pointers(client, message->tag, index);
        send_answer(client, message->tag, answer_key(CRANE_DRIVER_IDENTITY, index),
                    text_bytes(device->identity));
        send_answer(client, message->tag, answer_key(CRANE_DEVICE_NUMBER, index), BYTES_OF(number));
        send_answer(client, message->tag, answer_key(CRANE_PINS_MACROS, index), text_bytes("1"));
        send_answer(client, message->tag, answer_key(CRANE_SCANS_ON_HOST, index), text_bytes("1"));
        send_answer(client, message->tag, answer_key(CRANE_COMPARES, index), text_bytes("1"));
        send_answer(client, message->tag, answer_key(CRANE_FREEZES, index), text_bytes("1"));
    }
    send_reply(client, message->tag, (struct reply_fields){.value = executor->selected_count});
    return NULL;
}
