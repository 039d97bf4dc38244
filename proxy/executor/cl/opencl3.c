#include "proxy/executor/cl/opencl3.h"

#include <stdio.h>

#define ADD(type, datum) buffer_add(value, (struct bytes){&(type){datum}, sizeof(type)})
#define OPENCL_2 CL_MAKE_VERSION(2, 0, 0)
#define OPENCL_3 CL_MAKE_VERSION(3, 0, 0)
#define WIDEST_SUB_GROUP ((size_t)128)

/* Zero if the device has no answer. */
static uint64_t number(const struct device *device, cl_uint param)
{
    uint64_t answer = 0;
    return CL_GET(clGetDeviceInfo, device->id, param, answer) ? 0 : answer;
}

static bool has_extension(const struct device *device, const char *name)
{
    AUTO_BUFFER(all);
    if (READ_INFO(&all, clGetDeviceInfo, device->id, CL_DEVICE_EXTENSIONS))
        return false;
    char *rest = all.data;
    for (char *each; (each = strtok_r(rest, " ", &rest));) {
        if (!strcmp(each, name))
            return true;
    }
    return false;
}

/* The first "major.minor" in the text. */
static cl_version parse_version(const char *text)
{
    char *rest;
    cl_version major = (cl_version)strtoul(text + strcspn(text, "123456789"), &rest, 10);
    cl_version minor = *rest == '.' ? (cl_version)strtoul(rest + 1, NULL, 10) : 0;
    return CL_MAKE_VERSION(major, minor, 0);
}

static cl_version language(const struct device *device)
{
    AUTO_BUFFER(text);
    return READ_INFO(&text, clGetDeviceInfo, device->id, CL_DEVICE_OPENCL_C_VERSION)
               ? CL_MAKE_VERSION(1, 2, 0)
               : parse_version(text.data);
}

static void add_name(struct buffer *value, const char *name, cl_version version)
{
    cl_name_version entry = {version};
    if (snprintf(entry.name, sizeof(entry.name), "%s", name) < (int)sizeof(entry.name))
        buffer_add(value, BYTES_OF(entry));
}

/* From a query that gives the same as words. An IL's word ends in its version: SPIR-V_1.2. */
static void add_words(struct buffer *value, const struct device *device, cl_uint param)
{
    AUTO_BUFFER(words);
    if (param == CL_PLATFORM_EXTENSIONS
            ? READ_INFO(&words, clGetPlatformInfo, device->platform, param)
            : READ_INFO(&words, clGetDeviceInfo, device->id, param))
        return;
    char *rest = words.data;
    for (char *word; (word = strtok_r(rest, " ", &rest));) {
        char *suffix = param == CL_DEVICE_IL_VERSION ? strrchr(word, '_') : NULL;
        if (suffix)
            *suffix = '\0';
        add_name(value, word, suffix ? parse_version(suffix + 1) : CL_MAKE_VERSION(1, 0, 0));
    }
}

static void add_languages(struct buffer *value, cl_version newest)
{
    static const cl_version versions[] = {CL_MAKE_VERSION(1, 0, 0), CL_MAKE_VERSION(1, 1, 0),
                                          CL_MAKE_VERSION(1, 2, 0), OPENCL_2};
    for (size_t i = 0; i < ARRAY_SIZE(versions) && versions[i] <= newest; i++)
        add_name(value, "OpenCL C", versions[i]);
}

static bool has_sub_groups(const struct device *device)
{
    return device->version >= 210 || has_extension(device, "cl_khr_subgroups") ||
           has_extension(device, "cl_intel_subgroups");
}

static void add_features(struct buffer *value, const struct device *device)
{
    bool has_2 = language(device) >= OPENCL_2, images = number(device, CL_DEVICE_IMAGE_SUPPORT);
    const struct {
        const char *name;
        bool present;
    } features[] = {
        {"__opencl_c_int64", true},
        {"__opencl_c_fp64", has_extension(device, "cl_khr_fp64")},
        {"__opencl_c_images", images},
        {"__opencl_c_3d_image_writes", has_extension(device, "cl_khr_3d_image_writes")},
        {"__opencl_c_read_write_images", has_2 && images},
        {"__opencl_c_atomic_order_acq_rel", has_2},
        {"__opencl_c_atomic_order_seq_cst", has_2},
        {"__opencl_c_atomic_scope_device", has_2},
        {"__opencl_c_atomic_scope_all_devices", has_2},
        {"__opencl_c_generic_address_space", has_2},
        {"__opencl_c_program_scope_global_variables", has_2},
        {"__opencl_c_work_group_collective_functions", has_2},
        {"__opencl_c_subgroups", has_2 && has_sub_groups(device)},
    };
    for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
        if (features[i].present)
            add_name(value, features[i].name, OPENCL_3);
    }
}

static cl_device_atomic_capabilities atomics(const struct device *device, bool of_fences)
{
    cl_device_atomic_capabilities least = CL_DEVICE_ATOMIC_ORDER_RELAXED |
                                          CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP |
                                          (of_fences ? CL_DEVICE_ATOMIC_ORDER_ACQ_REL : 0);
    if (language(device) < OPENCL_2)
        return least;
    return least | CL_DEVICE_ATOMIC_ORDER_ACQ_REL | CL_DEVICE_ATOMIC_ORDER_SEQ_CST |
           CL_DEVICE_ATOMIC_SCOPE_DEVICE | CL_DEVICE_ATOMIC_SCOPE_ALL_DEVICES |
           (of_fences ? CL_DEVICE_ATOMIC_SCOPE_WORK_ITEM : 0);
}

/* Zero where only a kernel could tell. */
static size_t wavefront_width(const struct device *device)
{
    return has_extension(device, "cl_amd_device_attribute_query")
               ? number(device, CL_DEVICE_WAVEFRONT_WIDTH_AMD)
               : 0;
}

/* A move takes this as a bound on the lock-step width, so a guess must not be too low. */
static size_t preferred_multiple(const struct device *device)
{
    size_t width = wavefront_width(device), most = number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    return width ? width : MIN(most, WIDEST_SUB_GROUP);
}

static cl_uint most_sub_groups(const struct device *device)
{
    size_t items = number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    size_t width = wavefront_width(device) ?: 1;
    return has_sub_groups(device) ? (cl_uint)((items + width - 1) / width) : 0;
}

bool derive_opencl3_answer(struct buffer *value, const struct device *device, cl_uint param)
{
    if (device->version / 100 != 2 || !buffer_reserve(value, 1))
        return false;
    value->size = 0;
    switch (param) {
    case CL_PLATFORM_NUMERIC_VERSION:
    case CL_DEVICE_NUMERIC_VERSION:
        ADD(cl_version, OPENCL_3);
        break;
    case CL_PLATFORM_HOST_TIMER_RESOLUTION:
        ADD(cl_ulong, 0);
        break;
    case CL_PLATFORM_EXTENSIONS_WITH_VERSION:
        add_words(value, device, CL_PLATFORM_EXTENSIONS);
        break;
    case CL_DEVICE_EXTENSIONS_WITH_VERSION:
        add_words(value, device, CL_DEVICE_EXTENSIONS);
        break;
    case CL_DEVICE_IL_VERSION:
        buffer_add(value, BYTES_OF(""));
        break;
    case CL_DEVICE_ILS_WITH_VERSION:
        add_words(value, device, CL_DEVICE_IL_VERSION);
        break;
    case CL_DEVICE_OPENCL_C_ALL_VERSIONS:
        add_languages(value, language(device));
        break;
    case CL_DEVICE_OPENCL_C_FEATURES:
        add_features(value, device);
        break;
    case CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES:
    case CL_DEVICE_ATOMIC_FENCE_CAPABILITIES:
        ADD(cl_bitfield, atomics(device, param == CL_DEVICE_ATOMIC_FENCE_CAPABILITIES));
        break;
    case CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT:
    case CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT:
    case CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT:
        ADD(cl_bool, language(device) >= OPENCL_2);
        break;
    case CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE:
        ADD(size_t, preferred_multiple(device));
        break;
    case CL_DEVICE_MAX_NUM_SUB_GROUPS:
        ADD(cl_uint, most_sub_groups(device));
        break;
    case CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS:
        ADD(cl_bool, has_extension(device, "cl_khr_subgroups"));
        break;
    /* The date that drivers give when they have passed no version of the suite. */
    case CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED:
        buffer_add(value, BYTES_OF("v0000-01-01-00"));
        break;
    default:
        return false;
    }
    return !value->failed;
}
