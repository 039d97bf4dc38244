/*
 * The conditions of #if (C99 6.10.1), as far as the source alone decides them. A name that is left
 * after expansion may be the compiler's own, so its value is unknown, and so is anything malformed.
 */
#include <stdlib.h>
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/conditions.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/expand.h"
#include "shim/cl/includes/macros.h"

/* More than this are seldom all alike, and calling a condition unknown is always safe. */
#define MAX_CHOICES 64

struct value {
    bool known, is_unsigned;
    unsigned long long bits;
};

struct parser {
    const char *at;
    unsigned depth;
    bool malformed;
};

static const struct value unknown;

static struct value boolean(bool truth)
{
    return (struct value){.known = true, .bits = truth};
}

static bool accept(struct parser *p, char token)
{
    p->at = inc_skip_blanks(p->at);
    if (*p->at != token)
        return false;
    p->at++;
    return true;
}

static struct value parse_conditional(struct parser *p);

static struct value parse_word(struct parser *p)
{
    const char *word = p->at;
    p->at += inc_word_length(word);
    p->malformed |= p->at == word;
    if (*word >= '0' && *word <= '9') {
        char *suffix;
        struct value value = {.bits = strtoull(word, &suffix, 0)};
        value.known = suffix + strspn(suffix, "uUlL") == p->at;
        value.is_unsigned = suffix + strspn(suffix, "lL") != p->at || (long long)value.bits < 0;
        return value;
    }
    for (size_t open = accept(p, '('); open && *p->at; p->at++)
        open += (*p->at == '(') - (*p->at == ')');
    return unknown;
}

static struct value parse_unary(struct parser *p)
{
    if ((p->malformed |= p->depth > INCLUDES_MAX_DEPTH))
        return unknown;
    p->depth++;
    struct value value;
    if (accept(p, '(')) {
        value = parse_conditional(p);
        p->malformed |= !accept(p, ')');
    } else if (accept(p, '!')) {
        value = parse_unary(p);
        value = value.known ? boolean(!value.bits) : unknown;
    } else if (accept(p, '~')) {
        value = parse_unary(p);
        value.bits = ~value.bits;
    } else if (accept(p, '-')) {
        value = parse_unary(p);
        value.bits = -value.bits;
    } else {
        value = accept(p, '+') ? parse_unary(p) : parse_word(p);
    }
    p->depth--;
    return value;
}

enum operation {
    OR,
    AND,
    EQ,
    NE,
    LE,
    GE,
    SHL,
    SHR,
    BIT_OR,
    XOR,
    BIT_AND,
    LT,
    GT,
    ADD,
    SUB,
    MUL,
    DIV,
    MOD,
    OPERATIONS
};

/* Those of two characters come first, so that the first match is the longest. */
static const struct {
    char text[3];
    int precedence;
} operators[OPERATIONS] = {
    [OR] = {"||", 1},    [AND] = {"&&", 2}, [EQ] = {"==", 6},     [NE] = {"!=", 6},
    [LE] = {"<=", 7},    [GE] = {">=", 7},  [SHL] = {"<<", 8},    [SHR] = {">>", 8},
    [BIT_OR] = {"|", 3}, [XOR] = {"^", 4},  [BIT_AND] = {"&", 5}, [LT] = {"<", 7},
    [GT] = {">", 7},     [ADD] = {"+", 9},  [SUB] = {"-", 9},     [MUL] = {"*", 10},
    [DIV] = {"/", 10},   [MOD] = {"%", 10},
};

static struct value apply_logical(bool decisive, struct value a, struct value b)
{
    if ((a.known && !!a.bits == decisive) || (b.known && !!b.bits == decisive))
        return boolean(decisive);
    return a.known && b.known ? boolean(!decisive) : unknown;
}

static struct value apply(enum operation operation, struct value a, struct value b)
{
    if (operation == OR || operation == AND)
        return apply_logical(operation == OR, a, b);
    if (!a.known || !b.known)
        return unknown;

    bool is_unsigned = a.is_unsigned || b.is_unsigned;
    unsigned long long x = a.bits, y = b.bits;
    long long signed_x = (long long)x, signed_y = (long long)y;
    bool less = is_unsigned ? x < y : signed_x < signed_y;
    switch (operation) {
    case EQ:
    case NE:
        return boolean((x == y) == (operation == EQ));
    case LT:
    case GE:
        return boolean(less == (operation == LT));
    case LE:
    case GT:
        return boolean((less || x == y) == (operation == LE));
    case SHL:
    case SHR:
        if (y >= 64)
            return unknown;
        if (operation == SHL)
            a.bits = x << y;
        else
            a.bits = a.is_unsigned ? x >> y : (unsigned long long)(signed_x >> y);
        return a;
    case DIV:
    case MOD:
        if (!y || (!is_unsigned && signed_y == -1 && x == 1ULL << 63))
            return unknown;
        if (is_unsigned)
            x = operation == DIV ? x / y : x % y;
        else
            x = operation == DIV ? signed_x / signed_y : signed_x % signed_y;
        break;
    case BIT_OR:
        x |= y;
        break;
    case XOR:
        x ^= y;
        break;
    case BIT_AND:
        x &= y;
        break;
    case ADD:
        x += y;
        break;
    case SUB:
        x -= y;
        break;
    default:
        x *= y;
    }
    return (struct value){true, is_unsigned, x};
}

static struct value parse_binary(struct parser *p, int lowest)
{
    struct value value = parse_unary(p);
    for (;;) {
        p->at = inc_skip_blanks(p->at);
        enum operation next = 0;
        while (next < OPERATIONS &&
               strncmp(p->at, operators[next].text, strlen(operators[next].text)) != 0)
            next++;
        if (next == OPERATIONS || operators[next].precedence < lowest)
            return value;
        p->at += strlen(operators[next].text);
        value = apply(next, value, parse_binary(p, operators[next].precedence + 1));
    }
}

static struct value parse_conditional(struct parser *p)
{
    struct value test = parse_binary(p, 1);
    if (p->malformed || !accept(p, '?'))
        return test;
    p->depth++;
    struct value yes = parse_conditional(p);
    p->malformed |= !accept(p, ':');
    struct value no = parse_conditional(p);
    p->depth--;
    /* The type of the result depends on both. */
    return (struct value){test.known && yes.known && no.known, yes.is_unsigned || no.is_unsigned,
                          test.bits ? yes.bits : no.bits};
}

bool inc_evaluate(const char *expanded, long long *result)
{
    struct parser p = {.at = expanded};
    struct value value = parse_conditional(&p);
    *result = (long long)value.bits;
    return value.known && !p.malformed && !*inc_skip_blanks(p.at);
}

static const char *as_expression(struct inc_job *job, const struct inc_directive *directive)
{
    const char *defined = strstr(directive->keyword, "def");
    if (!defined)
        return directive->operand;
    struct inc_text text = {0};
    inc_printf(&job->scratch, &text, "%sdefined %.*s", defined[-1] == 'n' ? "!" : "",
               (int)inc_word_length(directive->operand), directive->operand);
    return text.data;
}

enum inc_truth inc_test(struct inc_job *job, struct inc_place place,
                        const struct inc_directive *directive)
{
    if (!strcmp(directive->keyword, "else"))
        return INC_TRUE;
    if (!strcmp(directive->operand, "0"))
        return INC_FALSE;
    const char *name = inc_tests_undefined(directive);
    if (name && inc_is_open(inc_macro(job, name)->defined_in))
        return INC_FALSE;
    /* Only some compilers know #elifdef and #elifndef. The others pass over them. */
    if (!job->evaluating || !strcmp(directive->keyword, "elifdef") ||
        !strcmp(directive->keyword, "elifndef"))
        return INC_UNKNOWN;

    const char *expression = as_expression(job, directive);
    struct inc_expansion expansion = {.job = job, .place = place, .is_condition = true};
    bool seen[2] = {false, false};
    do {
        long long value;
        if (expansion.meanings == MAX_CHOICES ||
            !inc_evaluate(inc_expand(&expansion, expression), &value) || seen[!value])
            return INC_UNKNOWN;
        seen[!!value] = true;
    } while (inc_next_choices(&expansion));
    return seen[true] ? INC_TRUE : INC_FALSE;
}

/* A header that is here will not be at the destination. All else is left for the compiler. */
const char *inc_answer(struct inc_job *job, struct inc_place place, const char *operand)
{
    if ((!job->wraps_has && !strstr(operand, "__has_")) ||
        !inc_leads_to(job, operand, inc_has_words))
        return NULL;
    struct inc_expansion expansion = {
        .job = job, .place = place, .is_condition = true, .only = inc_has_words};
    struct inc_text answer = {0};
    do {
        const char *expanded = inc_expand(&expansion, operand);
        inc_printf(&job->scratch, &answer, "%s(%s && (%s))", answer.length ? " || " : "",
                   inc_test_choices(&expansion), *expanded ? expanded : "0");
    } while (inc_next_choices(&expansion));
    return expansion.answered ? answer.data : NULL;
}
