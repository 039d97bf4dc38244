#include "proxy/executor/cl/vendor.h"

#include <fnmatch.h>

#define SPACES " \t\r\n\f\v"

/* How each vendor's platform name, and so its driver's identity, starts. */
#define NVIDIA "NVIDIA CUDA"
#define AMD "AMD Accelerated Parallel Processing"
#define INTEL "Intel(R) OpenCL"

/* The first pattern that matches counts. */
static const struct vendor_option {
    const char *pattern;
    const char *vendor; /* NULL if several know it */
    enum {
        HINT,            /* changes speed, logs or the binary's form, and never a result */
        HINT_WITH_VALUE, /* the same, and the next word belongs to it */
        ESSENTIAL
    } role;
} vendor_options[] = {
    {"-cl-nv-cstd*", NVIDIA, ESSENTIAL},
    {"-cl-nv-arch", NVIDIA, HINT_WITH_VALUE},
    {"-cl-nv-maxrregcount", NVIDIA, HINT_WITH_VALUE},
    {"-cl-nv-opt-level", NVIDIA, HINT_WITH_VALUE},
    {"-cl-nv-*", NVIDIA, HINT},
    {"-cl-intel-*correctly-rounded*", INTEL, ESSENTIAL},
    {"-cl-intel-*-grf-kernel", INTEL, HINT_WITH_VALUE},
    {"-cl-intel-exp-register-file-size", INTEL, HINT_WITH_VALUE},
    {"-cl-intel-num-thread-per-eu", INTEL, HINT_WITH_VALUE},
    {"-cl-intel-reqd-eu-thread-count", INTEL, HINT_WITH_VALUE},
    {"-cl-intel-*", INTEL, HINT},
    {"-fbin-*", AMD, HINT},
    {"-fno-bin-*", AMD, HINT},
    /* These two pass an option on to the back end and to the front end, which defines macros. */
    {"-Wb,*", AMD, HINT},
    {"-Wf,*,*", AMD, ESSENTIAL},
    {"-Wf,-[OW]*", AMD, HINT},
    {"-Wf,*", AMD, ESSENTIAL},
    {"-save-temps*", NULL, HINT},
    {"-O[0-5]", NULL, HINT},
};

static const char *end_of_word(const char *text)
{
    for (; *text && !strchr(SPACES, *text); text++) {
        const char *closer = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
        if (closer)
            text = closer;
        else if (*text == '\\' && text[1])
            text++;
    }
    return text;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, SPACES);
}

/* Finds the next vendor's option at or after `*end`, and sets both ends to it. */
static const struct vendor_option *next_option(const char **start, const char **end)
{
    while (*(*start = skip_spaces(*end))) {
        char word[128] = "";
        *end = end_of_word(*start);
        memcpy(word, *start, MIN((size_t)(*end - *start), sizeof(word) - 1));
        for (size_t i = 0; i < ARRAY_SIZE(vendor_options); i++) {
            if (fnmatch(vendor_options[i].pattern, word, 0))
                continue;
            if (vendor_options[i].role == HINT_WITH_VALUE && *skip_spaces(*end) != '-')
                *end = end_of_word(skip_spaces(*end));
            return &vendor_options[i];
        }
    }
    return NULL;
}

static bool is_of(struct bytes identity, const char *vendor)
{
    return identity.size >= strlen(vendor) && !memcmp(identity.data, vendor, strlen(vendor));
}

static bool is_gpu_of(const struct device *device, const char *vendor)
{
    return device->type & CL_DEVICE_TYPE_GPU && is_of(text_bytes(device->identity), vendor);
}

static bool is_away(const struct device *device, struct provenance from)
{
    return from.origin.size && !bytes_equal(from.origin, text_bytes(device->identity));
}

bool options_are_foreign(const char *options, const struct device *device, struct provenance from)
{
    if (from.accepted || !is_away(device, from))
        return false;
    const char *start, *end = options;
    for (const struct vendor_option *option; (option = next_option(&start, &end));) {
        if (option->vendor && !is_of(from.origin, option->vendor) &&
            is_gpu_of(device, option->vendor))
            return true;
    }
    return false;
}

/* A vendor's own GPU keeps them all: Intel's computes wrongly on a large buffer without one. */
bool options_drop_hints(char *options, const struct device *device, struct provenance from)
{
    bool dropped = false;
    const char *start, *end = options;
    for (const struct vendor_option *option; (option = next_option(&start, &end));) {
        const char *vendor = option->vendor;
        bool valid =
            from.accepted || (is_away(device, from) && (!vendor || is_of(from.origin, vendor)));
        if (valid && option->role != ESSENTIAL && !(vendor && is_gpu_of(device, vendor))) {
            memset(options + (start - options), ' ', (size_t)(end - start));
            dropped = true;
        }
    }
    return dropped;
}

/* Another vendor's app lacks the build option that must go with this flag on Intel's GPUs. */
cl_mem_flags vendor_flags(cl_mem_flags flags, const struct device *device, struct provenance from)
{
    bool unsafe = is_gpu_of(device, INTEL) && is_away(device, from) && !is_of(from.origin, INTEL);
    return unsafe ? 0 : flags & UNRESTRICTED_SIZE_FLAG;
}

const char *options_for_large_buffers(const struct device *device)
{
    return is_gpu_of(device, INTEL) ? " -cl-intel-greater-than-4GB-buffer-required" : "";
}
