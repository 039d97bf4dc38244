/*
 * Macros, for a reader who does not know which branches the compiler will take. Each macro keeps
 * its whole history, and the scope of each entry tells whether it can still be in force.
 */
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/macros.h"

struct inc_pushed {
    struct inc_pushed *below;
    const struct inc_scope *scope;
    size_t count;
    const struct inc_definition *candidates[];
};

/* The innermost scope that may fail to be compiled. */
static const struct inc_scope *undecided(const struct inc_scope *scope)
{
    while (scope && scope->certain)
        scope = scope->parent;
    return scope;
}

bool inc_is_open(const struct inc_scope *scope)
{
    scope = undecided(scope);
    return scope && scope->state == INC_OPEN;
}

struct inc_scope *inc_open_scope(struct inc_job *job)
{
    struct inc_scope *scope = inc_alloc(&job->arena, sizeof(*scope));
    scope->parent = job->scope;
    scope->dead = job->scope->dead;
    scope->insertions_before = job->insertions;
    return job->scope = scope;
}

void inc_next_branch(struct inc_job *job)
{
    struct inc_scope *earlier = job->scope;
    earlier->state = INC_RULED_OUT;
    job->scope = earlier->parent;
    struct inc_scope *branch = inc_open_scope(job);
    branch->earlier_branch = earlier;
    branch->insertions_before = earlier->insertions_before;
}

void inc_decide_branch(struct inc_job *job, enum inc_truth truth)
{
    struct inc_scope *branch = job->scope;
    const struct inc_scope *earlier = branch->earlier_branch;
    bool reached = !earlier || earlier->all_dead, passed_over = earlier && earlier->settled;
    branch->dead |= passed_over || truth == INC_FALSE;
    branch->certain = reached && !branch->dead && truth == INC_TRUE;
    branch->settled = passed_over || truth == INC_TRUE;
    branch->all_dead = reached && branch->dead;
}

void inc_close_scope(struct inc_job *job)
{
    struct inc_scope *branch = job->scope;
    job->scope = branch->parent;
    for (; branch; branch = branch->earlier_branch)
        branch->state = INC_CLOSED;
}

struct inc_macro *inc_macro(struct inc_job *job, const char *text)
{
    size_t length = inc_word_length(text);
    unsigned hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + (unsigned char)text[i];

    struct inc_macro **bucket = &job->macros[hash % INC_MACRO_BUCKETS];
    for (struct inc_macro *macro = *bucket; macro; macro = macro->next) {
        if (!strncmp(macro->name, text, length) && !macro->name[length])
            return macro;
    }
    struct inc_macro *macro = inc_alloc(&job->arena, sizeof(*macro));
    macro->name = inc_copy(&job->arena, text, length);
    macro->next = *bucket;
    return *bucket = macro;
}

static void start_history(struct inc_job *job, struct inc_macro *macro)
{
    if (macro->latest)
        return;
    struct inc_definition *initial = inc_alloc(&job->arena, sizeof(*initial));
    *initial = (struct inc_definition){.scope = &job->root, .initial = true};
    macro->latest = initial;
}

/* In an open scope it hides the other candidates, and in a closed one it joins them. */
static struct inc_definition *add_definition(struct inc_job *job, struct inc_macro *macro,
                                             struct inc_definition definition,
                                             const struct inc_scope *scope)
{
    start_history(job, macro);
    struct inc_definition *added = inc_alloc(&job->arena, sizeof(*added));
    *added = definition;
    added->previous = macro->latest;
    added->scope = scope;
    macro->latest = added;
    return added;
}

static const struct inc_scope *closed_scope(struct inc_job *job)
{
    const struct inc_scope *scope = inc_open_scope(job);
    inc_close_scope(job);
    return scope;
}

/* Records a #define or an #undef; without a directive, a -D or a -U. */
struct inc_definition *inc_define(struct inc_job *job, const char *text, bool defined,
                                  const struct inc_directive *directive)
{
    struct inc_macro *macro = inc_macro(job, text);
    macro->owner = !macro->latest || macro->owner == directive ? directive : NULL;
    if (!defined)
        macro->defined_in = NULL;
    else if (!inc_is_open(macro->defined_in))
        macro->defined_in = job->scope;

    macro->is_option |= !directive;
    job->wraps_pragma |= strstr(text, "_Pragma") != NULL;
    job->wraps_has |= strstr(text, "__has_include") || strstr(text, "__has_embed");
    struct inc_definition definition = {.site = directive ? ++job->sites : 0,
                                        .text = defined ? text + strlen(macro->name) : NULL};
    return add_definition(job, macro, definition, job->scope);
}

void inc_push_macro(struct inc_job *job, struct inc_macro *macro)
{
    start_history(job, macro);
    size_t count = 0;
    for (const struct inc_definition *d = inc_first_candidate(macro); d; d = inc_next_candidate(d))
        count++;
    struct inc_pushed *pushed =
        inc_alloc(&job->arena, sizeof(*pushed) + count * sizeof(*pushed->candidates));
    for (const struct inc_definition *d = inc_first_candidate(macro); d; d = inc_next_candidate(d))
        pushed->candidates[pushed->count++] = d;
    pushed->scope = job->scope;
    pushed->below = macro->pushed;
    macro->pushed = pushed;
}

static void add_candidates(struct inc_job *job, struct inc_macro *macro,
                           const struct inc_pushed *pushed)
{
    for (size_t i = 0; i < pushed->count; i++) {
        const struct inc_definition *known = inc_first_candidate(macro);
        while (known && known->site != pushed->candidates[i]->site)
            known = inc_next_candidate(known);
        if (!known)
            add_definition(job, macro, *pushed->candidates[i], closed_scope(job));
    }
}

void inc_pop_macro(struct inc_job *job, struct inc_macro *macro)
{
    const struct inc_pushed *top = macro->pushed;
    if (!top)
        return;
    macro->owner = NULL;
    macro->defined_in = NULL;
    macro->pushes_unknown |= undecided(top->scope) != undecided(job->scope);
    if (macro->pushes_unknown) {
        for (; top; top = top->below)
            add_candidates(job, macro, top);
        return;
    }
    add_definition(job, macro, *top->candidates[0], job->scope);
    add_candidates(job, macro, top);
    macro->pushed = top->below;
}

/* So that a header can be named after the version. */
static void add_versions(struct inc_job *job, const char *name)
{
    static const struct inc_definition versions[] = {
        {.site = 100, .text = " 100"}, {.site = 110, .text = " 110"}, {.site = 120, .text = " 120"},
        {.site = 200, .text = " 200"}, {.site = 210, .text = " 210"}, {.site = 220, .text = " 220"},
        {.site = 300, .text = " 300"}, {.site = 310, .text = " 310"},
    };
    struct inc_macro *macro = inc_macro(job, name);
    macro->is_version = true;
    const struct inc_scope *scope = closed_scope(job);
    for (size_t i = 0; i < sizeof(versions) / sizeof(*versions); i++)
        add_definition(job, macro, versions[i], scope);
}

void inc_reset_macros(struct inc_job *job)
{
    job->sites = 0;
    for (size_t i = 0; i < INC_MACRO_BUCKETS; i++) {
        for (struct inc_macro *macro = job->macros[i]; macro; macro = macro->next) {
            macro->latest = NULL;
            macro->defined_in = NULL;
            macro->owner = NULL;
            macro->pushed = NULL;
            macro->pushes_unknown = false;
        }
    }
    add_versions(job, "__OPENCL_VERSION__");
    add_versions(job, "__OPENCL_C_VERSION__");
}

static bool is_ruled_out(const struct inc_scope *scope)
{
    while (scope->state == INC_CLOSED)
        scope = scope->parent;
    return scope->state == INC_RULED_OUT;
}

/* Every history starts in the root scope, which is never ruled out. */
static const struct inc_definition *skip_ruled_out(const struct inc_definition *definition)
{
    while (is_ruled_out(definition->scope))
        definition = definition->previous;
    return definition;
}

const struct inc_definition *inc_first_candidate(const struct inc_macro *macro)
{
    return macro->latest ? skip_ruled_out(macro->latest) : NULL;
}

const struct inc_definition *inc_next_candidate(const struct inc_definition *definition)
{
    /* One that surely took effect hides all before it. */
    return inc_is_open(definition->scope) ? NULL : skip_ruled_out(definition->previous);
}

typedef bool visitor(struct inc_job *job, struct inc_macro *macro, const void *context);

/* Visits each word of the text, and of all definitions that those have had, until one is wanted. */
static bool walk(struct inc_job *job, const char *text, visitor *is_wanted, const void *context,
                 unsigned depth)
{
    if (depth > INCLUDES_MAX_DEPTH)
        return false;
    for (size_t length; *text; text += length ?: 1) {
        if (!(length = inc_word_length(text)))
            continue;
        struct inc_macro *macro = inc_macro(job, text);
        if (macro->visited == job->visits)
            continue;
        macro->visited = job->visits;
        if (is_wanted(job, macro, context))
            return true;
        for (const struct inc_definition *d = macro->latest; d; d = d->previous) {
            if (d->text && walk(job, d->text, is_wanted, context, depth + 1))
                return true;
        }
    }
    return false;
}

static bool is_among(struct inc_job *job, struct inc_macro *macro, const void *context)
{
    (void)job;
    for (const char *const *word = context; *word; word++) {
        if (!strcmp(*word, macro->name))
            return true;
    }
    return false;
}

bool inc_leads_to(struct inc_job *job, const char *text, const char *const *words)
{
    job->visits++;
    return walk(job, text, is_among, words, 0);
}

static void add_assumption(struct inc_job *job, struct inc_macro *macro)
{
    macro->assumed = job->again = true;
    inc_printf(&job->arena, &job->assumptions, "%s!defined %s",
               job->assumptions.length ? " && " : "", macro->name);
}

static bool is_usually_predefined(const char *name)
{
    static const char *const prefixes[] = {"cl_",
                                           "CL_",
                                           "__opencl",
                                           "__OPENCL",
                                           "__clang",
                                           "__GNUC",
                                           "__STDC",
                                           "__has_",
                                           "M_",
                                           "FP_FAST_",
                                           "__IMAGE_SUPPORT__",
                                           "__ENDIAN_LITTLE__",
                                           "__FAST_RELAXED_MATH__"};
    for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++) {
        if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
            return true;
    }
    return false;
}

/*
 * Whether the macro is taken to start undefined. A library that caters for every compiler, such as
 * Boost.Preprocessor, has too many meanings to list. The last resort is to guess that this compiler
 * is none of those. The result checks each guess, so a wrong one fails the build.
 */
bool inc_is_assumed(struct inc_job *job, struct inc_macro *macro)
{
    if (job->guessing && !macro->assumed && !is_usually_predefined(macro->name))
        add_assumption(job, macro);
    return job->assuming && macro->assumed;
}

static bool assume(struct inc_job *job, struct inc_macro *macro, const void *context)
{
    (void)context;
    if (macro->latest && !macro->assumed && !macro->is_option && !macro->is_version) {
        add_assumption(job, macro);
        job->abandoned = true;
    }
    return false;
}

/*
 * For a recursion whose end is not in sight. Its counter usually starts with "#ifndef DEPTH", which
 * a compiler could answer either way. So the macros that the open conditionals depend on, and that
 * the program sets itself, are from now on taken to start undefined.
 */
void inc_assume_undefined(struct inc_job *job)
{
    job->visits++;
    for (struct inc_scope *scope = job->scope; scope; scope = scope->parent) {
        for (struct inc_scope *branch = scope; branch; branch = branch->earlier_branch) {
            if (!branch->test || branch->test->doubted)
                continue;
            branch->test->doubted = true;
            walk(job, branch->test->operand, assume, NULL, 0);
        }
    }
}
