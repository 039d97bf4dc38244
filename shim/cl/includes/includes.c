/* The entry point: owns the memory, and is where every failure lands. */
#include <stdlib.h>
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/copy.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/flatten.h"
#include "shim/cl/includes/macros.h"
#include "shim/cl/includes/options.h"

static const char *start_copy(struct inc_job *job, const char *options)
{
    job->scope = &job->root;
    inc_reset_macros(job);
    return inc_read_options(job, options);
}

/* With assumptions, the source is there twice, and the compiler picks the copy that is right. */
static void make_pass(struct inc_job *job, struct inc_file *file, const char *options)
{
    job->out.length = 0;
    job->again = job->abandoned = false;
    bool twice = job->assumptions.length;
    if (twice)
        inc_emit(job, "#if %s\n", job->assumptions.data);
    job->assuming = !file->defect;
    start_copy(job, options);
    inc_flatten(job, file);
    if (twice && job->guessing) {
        inc_emit(job, "\n\n#else\n#error these headers have too many meanings for Crane\n#endif\n");
    } else if (twice) {
        inc_emit(job, "\n\n#else\n");
        job->assuming = false;
        start_copy(job, options);
        inc_flatten(job, file);
        inc_emit(job, "\n\n#endif\n");
    }
}

static bool run(struct inc_job *job, const char *source, size_t length, const char *options,
                char **flat_source, char **flat_options)
{
    struct inc_file *file = inc_scan(&job->arena, source, length);
    const char *kept_options = start_copy(job, options);
    if (file->needs_files || job->forced.length || job->wraps_has) {
        do
            make_pass(job, file, options);
        while (job->again);
        source = job->out.data;
        length = job->out.length;
    }
    *flat_source = strndup(source, length);
    *flat_options = strdup(kept_options);
    return *flat_source && *flat_options;
}

bool inline_includes(const char *source, size_t length, const char *options,
                     const struct embedded_header *headers, size_t header_count, char **flat_source,
                     char **flat_options)
{
    *flat_source = *flat_options = NULL;
    struct inc_job *volatile job = calloc(1, sizeof(*job));
    if (!job)
        return false;
    job->arena.failure = job->scratch.failure = &job->failure;
    job->embedded = headers;
    job->embedded_count = header_count;

    if (!setjmp(job->failure)) {
        if (!run(job, source, strnlen(source, length), options ? options : "", flat_source,
                 flat_options)) {
            free(*flat_source);
            free(*flat_options);
            *flat_source = *flat_options = NULL;
        }
    }
    inc_free_all(&job->arena);
    inc_free_all(&job->scratch);
    free(job);
    return *flat_source != NULL;
}
