/* #embed (C23 6.10.4), which a recent clang takes in OpenCL C too. */
#include <limits.h>
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/conditions.h"
#include "shim/cl/includes/copy.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/embed.h"

enum {
    LIMIT,
    OFFSET,
    PREFIX,
    SUFFIX,
    IF_EMPTY,
    PARAMETERS
};

static const char *const names[PARAMETERS][2] = {
    [LIMIT] = {"limit", "__limit__"},
    [OFFSET] = {"clang::offset", "__clang__::__offset__"},
    [PREFIX] = {"prefix", "__prefix__"},
    [SUFFIX] = {"suffix", "__suffix__"},
    [IF_EMPTY] = {"if_empty", "__if_empty__"},
};

/* Reads one NAME(VALUE), and returns what follows, or NULL if it is not one of ours. */
static const char *read_parameter(struct inc_job *job, const char *text, const char **values)
{
    for (size_t i = 0; i < PARAMETERS; i++) {
        const char *open = inc_after_word(text, names[i][0]) ?: inc_after_word(text, names[i][1]);
        if (!open || *open != '(')
            continue;
        const char *close = open;
        for (size_t depth = 1; depth; depth += (*close == '(') - (*close == ')')) {
            if (!*++close)
                return NULL;
        }
        values[i] = inc_copy(&job->scratch, open + 1, close - open - 1);
        return inc_skip_blanks(close + 1);
    }
    return NULL;
}

static bool read_count(const char *text, long long *count)
{
    return !text || (inc_evaluate(text, count) && *count >= 0);
}

void inc_embed(struct inc_job *job, const struct inc_target *target)
{
    const char *values[PARAMETERS] = {[PREFIX] = "", [SUFFIX] = "", [IF_EMPTY] = ""};
    const char *rest = inc_skip_blanks(target->parameters);
    while (rest && *rest)
        rest = read_parameter(job, rest, values);
    long long limit = LLONG_MAX, offset = 0;
    if (!rest || !read_count(values[LIMIT], &limit) || !read_count(values[OFFSET], &offset)) {
        inc_emit(job, "#error Crane cannot work out these parameters of #embed\n");
        return;
    }

    const struct inc_file *file = target->place.file;
    long long count = (long long)file->size - offset;
    if (count > limit)
        count = limit;
    inc_emit(job, "%s ", values[count > 0 ? PREFIX : IF_EMPTY]);
    for (long long i = 0; i < count; i++)
        inc_emit(job, i ? ",%u" : "%u", (unsigned char)file->bytes[offset + i]);
    inc_emit(job, " %s\n", count > 0 ? values[SUFFIX] : "");
}
