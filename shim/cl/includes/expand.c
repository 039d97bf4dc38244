/*
 * Macro expansion (C99 6.10.3) for the operand of a directive. Each token carries the macros that
 * it came out of, and is not expanded by those again.
 */
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/expand.h"
#include "shim/cl/includes/macros.h"
#include "shim/cl/includes/resolve.h"

#define C99 "199901L"

const char *const inc_has_words[] = {"__has_include", "__has_include_next", "__has_embed", NULL};

struct origin {
    const struct origin *next;
    const struct inc_macro *macro;
};

struct token {
    struct token *next;
    const char *text; /* empty for the placemarker of an empty argument */
    bool spaced;
    const struct origin *origins;
};

struct list {
    struct token *first, *last;
};

struct argument {
    struct argument *next;
    const char *name;
    bool variadic;
    struct list tokens;
};

static bool is(const struct token *token, const char *text)
{
    return token && !strcmp(token->text, text);
}

static struct token *push(struct inc_expansion *e, struct list *list, struct token token)
{
    struct token *copy = inc_alloc(&e->job->scratch, sizeof(*copy));
    *copy = token;
    copy->next = NULL;
    *(list->last ? &list->last->next : &list->first) = copy;
    return list->last = copy;
}

static size_t token_length(const char *text)
{
    size_t length = inc_word_length(text);
    if (*text >= '0' && *text <= '9') {
        /* A number swallows dots and letters, so the h of 1.h is no macro. */
        while (text[length] == '.')
            length += 1 + inc_word_length(text + length + 1);
    }
    if (length)
        return length;
    if (*text == '"' || *text == '\'') {
        for (length = 1; text[length] && text[length] != *text; length++)
            length += text[length] == '\\' && text[length + 1];
        return text[length] ? length + 1 : 1;
    }
    static const char *const operators[] = {"%:%:", "...", "%:", "##", "&&", "||",
                                            "<<",   ">>",  "<=", ">=", "==", "!="};
    for (size_t i = 0; i < sizeof(operators) / sizeof(*operators); i++) {
        if (!strncmp(text, operators[i], strlen(operators[i])))
            return strlen(operators[i]);
    }
    return 1;
}

static struct token *tokenize(struct inc_expansion *e, const char *text)
{
    struct list tokens = {0};
    for (const char *start; *(start = inc_skip_blanks(text));) {
        size_t length = token_length(start);
        const char *copy = inc_copy(&e->job->scratch, start, length);
        if (!strncmp(copy, "%:", 2))
            copy = length == 2 ? "#" : "##";
        push(e, &tokens, (struct token){.text = copy, .spaced = start != text});
        text = start + length;
    }
    return tokens.first;
}

static const char *spell(struct inc_expansion *e, const struct token *token)
{
    struct inc_text text = {0};
    for (; token; token = token->next)
        inc_printf(&e->job->scratch, &text, token->spaced && text.length ? " %s" : "%s",
                   token->text);
    return text.data ? text.data : "";
}

static const struct inc_definition *choose(struct inc_expansion *e, struct inc_macro *macro)
{
    for (const struct inc_choice *choice = e->choices; choice; choice = choice->previous) {
        if (choice->macro == macro)
            return choice->definition;
    }
    const struct inc_definition *first = inc_first_candidate(macro);
    if (first && inc_next_candidate(first)) {
        struct inc_choice *choice = inc_alloc(&e->job->scratch, sizeof(*choice));
        *choice = (struct inc_choice){e->choices, macro, first};
        e->choices = choice;
    }
    return first;
}

bool inc_start_evaluating(struct inc_job *job)
{
    if (job->evaluating)
        return false;
    return job->evaluating = job->again = job->abandoned = true;
}

const char *inc_test_choices(struct inc_expansion *e)
{
    struct inc_text test = {0};
    for (const struct inc_choice *choice = e->choices; choice; choice = choice->previous) {
        struct inc_macro *macro = choice->macro;
        inc_printf(&e->job->scratch, &test, "%s%s%s == %u", test.length ? " && " : "",
                   macro->is_version ? "" : INC_SITE_PREFIX, macro->name, choice->definition->site);
        /* That a macro needs tracking shows only here, after its definitions. */
        e->job->again |= !macro->tracked;
        macro->tracked = true;
    }
    return test.length ? test.data : "1";
}

/* Has the next pass rule out more definitions. */
static void narrow(struct inc_job *job)
{
    if (job->abandoned || inc_start_evaluating(job))
        return;
    if (job->guessing)
        inc_fail(&job->scratch);
    job->guessing = job->again = job->abandoned = true;
    inc_printf(&job->arena, &job->assumptions, "%s__STDC_VERSION__ == " C99,
               job->assumptions.length ? " && " : "");
}

/* Steps like an odometer. Later choices are dropped, since they may not come up again. */
bool inc_next_choices(struct inc_expansion *e)
{
    if (++e->meanings > INCLUDES_MAX_MEANINGS) {
        narrow(e->job);
        return false;
    }
    for (; e->choices; e->choices = e->choices->previous) {
        e->choices->definition = inc_next_candidate(e->choices->definition);
        if (e->choices->definition)
            return true;
    }
    return false;
}

static const char *number(struct inc_expansion *e, long value)
{
    struct inc_text text = {0};
    inc_printf(&e->job->scratch, &text, "%ld", value);
    return text.data;
}

static bool has_origin(const struct origin *origin, const struct inc_macro *macro)
{
    while (origin && origin->macro != macro)
        origin = origin->next;
    return origin;
}

/* The definition to expand the token by, or NULL. */
static const char *definition_of(struct inc_expansion *e, const struct token *token)
{
    if (!inc_word_length(token->text))
        return NULL;
    struct inc_macro *macro = inc_macro(e->job, token->text);
    if (has_origin(token->origins, macro))
        return NULL;
    if (e->only && e->depth == 1 && !inc_leads_to(e->job, token->text, e->only))
        return NULL;
    if (is(token, "__FILE__"))
        return inc_quote(&e->job->scratch, e->place.path);
    if (is(token, "__FILE_NAME__"))
        return inc_quote(&e->job->scratch, basename(e->place.path));
    if (is(token, "__INCLUDE_LEVEL__"))
        return number(e, e->job->depth);
    if (is(token, "__STDC_VERSION__") && e->job->guessing)
        return C99;
    if (is(token, "__LINE__") && e->line)
        return number(e, e->line);

    const struct inc_definition *definition = choose(e, macro);
    if (!definition)
        return NULL;
    return e->strip_quotes && definition->unquoted ? definition->unquoted : definition->text;
}

/* Reads "(a, b)", and leaves `body` at the token after it. */
static struct argument *read_parameters(struct inc_expansion *e, struct token **body)
{
    struct argument *first = NULL, *last = NULL;
    struct token *token = *body;
    for (const struct token *before = token; (token = token->next) && !is(token, ")");
         before = token) {
        if (is(token, ","))
            continue;
        bool dots = is(token, "...");
        if (!dots || !last || is(before, ",")) {
            struct argument *parameter = inc_alloc(&e->job->scratch, sizeof(*parameter));
            parameter->name = dots ? "__VA_ARGS__" : token->text;
            *(last ? &last->next : &first) = parameter;
            last = parameter;
        }
        last->variadic = dots;
    }
    *body = token ? token->next : NULL;
    return first;
}

/* Shares out the tokens of a call, and returns its closing bracket, or NULL if it has none. */
static struct token *read_arguments(struct inc_expansion *e, struct token *open,
                                    struct argument *argument)
{
    size_t depth = 0;
    for (struct token *token = open->next; token; token = token->next) {
        if (!depth && is(token, ")"))
            return token;
        depth += is(token, "(") - is(token, ")");
        if (!argument)
            continue;
        if (!depth && is(token, ",") && !argument->variadic)
            argument = argument->next;
        else
            push(e, &argument->tokens, *token);
    }
    return NULL;
}

static const struct argument *argument_for(const struct argument *argument,
                                           const struct token *token)
{
    while (argument && !is(token, argument->name))
        argument = argument->next;
    return argument;
}

static struct token *expand(struct inc_expansion *e, struct token *token);

/* The token's closing bracket, or NULL if it is no opening bracket or has none. */
static struct token *closer(struct inc_expansion *e, struct token *open)
{
    return is(open, "(") ? read_arguments(e, open, NULL) : NULL;
}

/* Replaces each __VA_OPT__(...) of a macro's text by its contents, or by a placemarker. */
static void apply_va_opt(struct inc_expansion *e, struct token *body, const struct argument *last)
{
    while (last && last->next)
        last = last->next;
    for (struct token *close; last && last->variadic && body; body = body->next) {
        if (!is(body, "__VA_OPT__") || !(close = closer(e, body->next)))
            continue;
        if (body->next->next == close || !expand(e, last->tokens.first)) {
            body->text = "";
            body->next = close->next;
            continue;
        }
        struct token *before_close = body->next;
        while (before_close->next != close)
            before_close = before_close->next;
        before_close->next = close->next;
        body->text = body->next->next->text;
        body->next = body->next->next->next;
    }
}

static struct list substitute(struct inc_expansion *e, const struct token *body,
                              const struct argument *arguments)
{
    struct inc_arena *arena = &e->job->scratch;
    struct list result = {0};
    for (; body; body = body->next) {
        bool paste = is(body, "##") && result.last && body->next;
        if (paste)
            body = body->next;

        struct token head = *body;
        const struct token *rest = NULL;
        const struct argument *argument;
        if (is(body, "#") && body->next && (argument = argument_for(arguments, body->next))) {
            head.text = inc_quote(arena, spell(e, argument->tokens.first));
            body = body->next;
        } else if ((argument = argument_for(arguments, body))) {
            struct token *value = argument->tokens.first;
            if (!paste && !is(body->next, "##"))
                value = expand(e, value);
            /*
             * GNU's ", ## __VA_ARGS__" pastes nothing, and drops a comma that nothing follows.
             * Under C99, clang keeps it in a macro that has no other parameter.
             */
            if (paste && argument->variadic && is(result.last, ",")) {
                result.last->text = value || argument == arguments ? "," : "";
                paste = false;
            }
            head.text = value ? value->text : "";
            head.origins = value ? value->origins : NULL;
            rest = value ? value->next : NULL;
        }

        if (paste) {
            struct inc_text joined = {0};
            inc_printf(arena, &joined, "%s%s", result.last->text, head.text);
            result.last->text = joined.data;
            result.last->origins = NULL;
        } else {
            push(e, &result, head);
        }
        for (; rest; rest = rest->next)
            push(e, &result, *rest);
    }
    return result;
}

static const struct origin *add_origin(struct inc_expansion *e, const struct origin *origins,
                                       const struct inc_macro *macro)
{
    if (has_origin(origins, macro))
        return origins;
    struct origin *origin = inc_alloc(&e->job->scratch, sizeof(*origin));
    *origin = (struct origin){origins, macro};
    return origin;
}

/* If `*input` starts with the use of a macro, puts the macro's text in its place. */
static bool replace(struct inc_expansion *e, struct token **input)
{
    struct token *name = *input, *last = name;
    const char *definition = definition_of(e, name);
    if (!definition)
        return false;

    struct token *body = tokenize(e, definition);
    struct argument *arguments = NULL;
    if (*definition == '(') {
        arguments = read_parameters(e, &body);
        if (!is(name->next, "(") || !(last = read_arguments(e, name->next, arguments)))
            return false;
        apply_va_opt(e, body, arguments);
    }

    /* A macro whose text ended before the closing bracket of this call may be used again. */
    const struct origin *origins = add_origin(e, NULL, inc_macro(e->job, name->text));
    for (const struct origin *origin = name->origins; origin; origin = origin->next) {
        if (has_origin(last->origins, origin->macro))
            origins = add_origin(e, origins, origin->macro);
    }
    struct list result = {0};
    for (struct token *token = substitute(e, body, arguments).first; token; token = token->next) {
        for (const struct origin *origin = origins; origin; origin = origin->next)
            token->origins = add_origin(e, token->origins, origin->macro);
        if (*token->text)
            push(e, &result, *token);
    }

    if (result.first) {
        result.first->spaced = name->spaced;
        result.last->next = last->next;
    }
    *input = result.first ? result.first : last->next;
    return true;
}

static enum inc_truth is_defined(struct inc_expansion *e, const char *name)
{
    struct inc_macro *macro = inc_macro(e->job, name);
    const struct inc_definition *definition = choose(e, macro);
    if (definition && !definition->initial)
        return definition->text ? INC_TRUE : INC_FALSE;
    return inc_is_assumed(e->job, macro) ? INC_FALSE : INC_UNKNOWN;
}

/* Each of these takes one operand of a condition, and returns its last token, or NULL. */

static struct token *take_defined(struct inc_expansion *e, struct token *token, const char **text)
{
    struct token *close = closer(e, token->next), *name = close ? token->next->next : token->next;
    if (!name)
        return NULL;
    enum inc_truth truth = e->only ? INC_UNKNOWN : is_defined(e, name->text);
    struct inc_text left = {0};
    inc_printf(&e->job->scratch, &left, "defined(%s)", name->text);
    *text = truth == INC_UNKNOWN ? left.data : number(e, truth == INC_TRUE);
    return close ? close : name;
}

static struct token *take_has(struct inc_expansion *e, struct token *token, const char **text)
{
    struct argument operand = {.variadic = true};
    struct token *close = is(token->next, "(") ? read_arguments(e, token->next, &operand) : NULL;
    if (!close)
        return NULL;
    struct token *first = operand.tokens.first;
    const char *name = spell(e, is(first, "<") ? first : expand(e, first));
    bool next = is(token, "__has_include_next");
    const struct inc_file *file = inc_find(e->job, e->place, name, next).file;

    /* One that is not here may be among the compiler's own. */
    struct inc_text left = {0};
    inc_printf(&e->job->scratch, &left, "%s(%s)", token->text, spell(e, first));
    int found = is(token, "__has_embed") && file && !file->size ? 2 : file != NULL;
    *text = found || next ? number(e, found) : left.data;
    e->answered |= found || next;
    return close;
}

static struct token *take_operand(struct inc_expansion *e, struct token *token, const char **text)
{
    if (is(token, "defined"))
        return take_defined(e, token, text);
    for (const char *const *word = inc_has_words; *word; word++) {
        if (is(token, *word))
            return take_has(e, token, text);
    }
    bool is_name = inc_word_length(token->text) && (*token->text < '0' || *token->text > '9');
    /* "true" counts as 1, and a name before a bracket is one of the compiler's operators. */
    if (e->only || !is_name || is(token, "true") || is(token->next, "(") ||
        is_defined(e, token->text) != INC_FALSE)
        return NULL;
    *text = "0";
    return token;
}

static struct token *expand(struct inc_expansion *e, struct token *token)
{
    if (++e->depth > INCLUDES_MAX_DEPTH)
        inc_fail(&e->job->scratch);
    bool in_condition = e->is_condition && e->depth == 1;
    struct list result = {0};
    while (token) {
        if (replace(e, &token))
            continue;
        struct token *copy = push(e, &result, *token);
        copy->spaced |= in_condition;
        struct token *last = in_condition ? take_operand(e, token, &copy->text) : NULL;
        token = (last ? last : token)->next;
    }
    e->depth--;
    return result.first;
}

const char *inc_expand(struct inc_expansion *e, const char *text)
{
    return spell(e, expand(e, tokenize(e, text)));
}
