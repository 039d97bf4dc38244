/* Makes an OpenCL C source self-contained, so that it builds on a host without its headers. */
#ifndef CRANE_SHIM_INCLUDES_H
#define CRANE_SHIM_INCLUDES_H

#include <stdbool.h>
#include <stddef.h>

#define INCLUDES_MAX_SOURCE ((size_t)64 << 20)   /* one header, and the result */
#define INCLUDES_MAX_MEMORY ((size_t)512 << 20)  /* working memory */
#define INCLUDES_MAX_RECURSION ((size_t)4 << 20) /* the copies of a header within itself */
#define INCLUDES_MAX_MEANINGS 1024               /* ways in which one #include line can expand */
#define INCLUDES_MAX_DEPTH 200                   /* nested headers, and nested macro calls */

struct embedded_header {
    const char *name;
    const char *text;
};

/*
 * Replaces each #include that resolves with the header's text, between #line directives, and
 * drops -I from the options, which may be NULL. The source ends at `length` or at its first NUL.
 * One that includes nothing comes back as it is, whatever its size.
 *
 * A name is looked for among the embedded headers, where the first of a name wins; beside the
 * including file, if it is quoted; under each -I; and in the working directory, which is also where
 * the source itself counts as lying.
 *
 * Conditionals are left for the compiler, since another device may take other branches.
 *
 * Both results are malloc'ed and NUL-terminated. Returns false, with both set to NULL, when out
 * of memory or file descriptors, or over one of the limits above. Headers that nest too deep become
 * an #error, since the compiler may never get to them.
 */
bool inline_includes(const char *source, size_t length, const char *options,
                     const struct embedded_header *headers, size_t header_count, char **flat_source,
                     char **flat_options);

#endif
