#include "proxy/executor/cl/macros.h"

#include <ctype.h>
#include <fnmatch.h>

static bool in_name(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static bool starts_with(struct bytes text, const char *prefix)
{
    return text.size >= strlen(prefix) && !memcmp(text.data, prefix, strlen(prefix));
}

/* Takes the next identifier or number off the text. It is empty at the end. */
static struct bytes take_name(struct bytes *text)
{
    const char *data = text->data;
    size_t start = 0, end;
    while (start < text->size && !in_name(data[start]))
        start++;
    for (end = start; end < text->size && in_name(data[end]);)
        end++;
    *text = bytes_from(*text, end);
    return (struct bytes){data + start, end - start};
}

static bool has_name(struct bytes text, struct bytes wanted)
{
    while (text.size) {
        if (bytes_equal(take_name(&text), wanted))
            return true;
    }
    return false;
}

static bool find_macro(struct bytes macros, struct bytes name, struct macro_fields *found)
{
    for (struct message macro; packet_take(&macros, &macro) && macro.op == OP_MACRO;) {
        if (bytes_equal(macro.macro.name, name)) {
            *found = macro.macro;
            return true;
        }
    }
    return false;
}

static bool may_be_predefined(struct bytes name)
{
    static const char *const prefixes[] = {"__",    "cl_",  "cles_", "CL_VERSION_",
                                           "POCL_", "DBL_", "HALF_", "FP_FAST_"};
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        if (starts_with(name, prefixes[i]))
            return true;
    }
    return false;
}

/* Adds each such name once, with a NUL after it. To enable an extension is not to test it. */
static void collect_names(struct buffer *names, struct map *seen, struct bytes text)
{
    while (text.size) {
        struct bytes name = take_name(&text);
        if (bytes_equal(name, text_bytes("OPENCL")) &&
            bytes_equal(take_name(&(struct bytes){text.data, text.size}),
                        text_bytes("EXTENSION"))) {
            take_name(&text);
            take_name(&text);
        }
        if (!may_be_predefined(name))
            continue;
        uint64_t key = 1;
        for (size_t i = 0; i < name.size; i++)
            key = hash_mix(key, ((const uint8_t *)name.data)[i]);
        if (map_get(seen, key))
            continue;
        buffer_add(names, name);
        buffer_add(names, BYTES_OF(""));
        names->failed |= !map_put(seen, key, names);
    }
}

static bool set_by_option(struct bytes options, const char *name)
{
    while (options.size) {
        struct bytes flag = take_name(&options), rest = options;
        if (!starts_with(flag, "D") && !starts_with(flag, "U"))
            continue;
        if (bytes_equal(flag.size > 1 ? bytes_from(flag, 1) : take_name(&rest), text_bytes(name)))
            return true;
    }
    return false;
}

/* The version of OpenCL C that the last -cl-std stands for, or zero. */
static uint64_t chosen_language(const char *options)
{
    const char *last = NULL;
    for (const char *at = options; (at = strstr(at, "-cl-std=")); at++)
        last = at;
    if (!last)
        return 0;
    last += strcspn(last, "+123");
    if (*last == '+')
        return strncmp(last, "++2021", strlen("++2021")) ? 200 : 300;
    return *last == '3' ? 300 : *last == '2' ? 200 : 120;
}

static bool is_extension_or_feature(const char *name)
{
    return (!fnmatch("cl_*_*", name, 0) && strcmp(name, "cl_mem_fence_flags") != 0) ||
           !fnmatch("cles_*", name, 0) || !fnmatch("__opencl_c_*", name, 0);
}

/* Some compilers have no macro for an extension that their device lists. */
static bool device_lists(const struct device *device, const char *name)
{
    AUTO_BUFFER(extensions);
    return !READ_INFO(&extensions, clGetDeviceInfo, device->id, CL_DEVICE_EXTENSIONS) &&
           has_name(buffer_bytes(&extensions), text_bytes(name));
}

/*
 * Only the preprocessor knows which tests are reached. A poisoned name is an error in those, and
 * harmless in a branch that is skipped. The error does not give the name, so the message does.
 */
static void require(struct buffer *out, const char *name, struct bytes value)
{
    buffer_printf(out, "#if !defined %s", name);
    if (value.size)
        buffer_printf(out, " || %s != %.*s", name, (int)value.size, (const char *)value.data);
    buffer_printf(out,
                  "\n#pragma message \"crane: this device cannot honour %s\"\n"
                  "#ifdef __clang__\n#pragma GCC poison %s\n"
                  "#else\n#error poisoned\n#endif\n#endif\n",
                  name, name);
}

static void define(struct buffer *out, const char *name, struct bytes value)
{
    if (value.size)
        buffer_printf(out, "#undef %s\n#define %s %.*s\n", name, name, (int)value.size,
                      (const char *)value.data);
    else
        buffer_printf(out, "#ifndef %s\n#define %s 1\n#endif\n", name, name);
}

bool pins_for_source(struct pins *pins, const struct device *device, struct bytes compiler,
                     const struct recipe_fields *recipe)
{
    struct message known;
    if (!packet_take(&compiler, &known) || known.op != OP_COMPILER ||
        bytes_equal(known.compiler.driver, text_bytes(device->identity)))
        return true;
    AUTO_FREE char *options = bytes_dup(recipe->options);
    if (!options)
        return false;
    uint64_t chosen = chosen_language(options);
    uint64_t language = chosen ? chosen : known.compiler.default_language;

    AUTO_BUFFER(names);
    struct map seen = {0};
    collect_names(&names, &seen, recipe->text);
    collect_names(&names, &seen, recipe->options);
    map_free(&seen);
    if (names.failed)
        return false;

    /* These come last, since a requirement reads the driver's own __clang__. */
    AUTO_BUFFER(changes);
    bool tests_language = false;
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) {
        const char *name = names.data + at;
        bool is_version = !strcmp(name, "__OPENCL_C_VERSION__");
        struct macro_fields macro = {0};
        tests_language |= is_version || !fnmatch("__opencl_c_*", name, 0);
        if ((is_version && chosen) || set_by_option(recipe->options, name) ||
            (!find_macro(known.compiler.macros, text_bytes(name), &macro) &&
             !is_extension_or_feature(name)))
            continue;
        if (!(macro.languages >> (MIN(language, 300) / 100) & 1))
            buffer_printf(&changes, "#undef %s\n", name);
        else if (macro.needs_device && !device_lists(device, name))
            require(&pins->directives, name, macro.value);
        else
            define(&changes, name, macro.value);
    }
    buffer_add(&pins->directives, buffer_bytes(&changes));
    if (pins->directives.size)
        buffer_printf(&pins->directives, "#line 1\n");
    /* Drivers differ in their default language, and what such a test guards needs the right one. */
    if (tests_language && !chosen && language <= device->version)
        buffer_printf(&pins->options, " -cl-std=CL%u.%u", (unsigned)(language / 100),
                      (unsigned)(language / 10 % 10));
    return !changes.failed && !pins->directives.failed && !pins->options.failed;
}

void pins_free(struct pins *pins)
{
    buffer_free(&pins->directives);
    buffer_free(&pins->options);
}
