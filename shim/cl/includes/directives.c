/* Finds the directives in a text: translation phases 1 to 3 of C99, and no more. */
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/directives.h"

#define END (-1)

struct reader {
    struct inc_arena *arena;
    struct inc_file *file;
    size_t at;
    long line;
    bool keeping; /* whether take() copies to `kept` */
    struct inc_text kept;
};

static bool is_blank(int c)
{
    return c == ' ' || c == '\t' || c == '\f' || c == '\v';
}

/* Not isalnum(), which follows the app's locale. */
static bool is_word(int c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '$' || c >= 0x80;
}

size_t inc_word_length(const char *text)
{
    size_t length = 0;
    while (is_word((unsigned char)text[length]))
        length++;
    return length;
}

const char *inc_skip_blanks(const char *text)
{
    while (is_blank(*text))
        text++;
    return text;
}

const char *inc_after_word(const char *text, const char *word)
{
    size_t length = strlen(word);
    if (strncmp(text, word, length) != 0 || is_word((unsigned char)text[length]))
        return NULL;
    return inc_skip_blanks(text + length);
}

/* The character that a trigraph at `at` stands for, or 0. OpenCL C has them, as C99 does. */
static char trigraph(const struct inc_file *file, size_t at)
{
    static const char from[] = "=/'()!<>-", to[] = "#\\^[]|{}~";
    if (file->text[at] != '?' || file->length - at < 3 || file->text[at + 1] != '?')
        return 0;
    const char *found = strchrnul(from, file->text[at + 2]);
    return to[found - from];
}

static size_t character_length(const struct inc_file *file, size_t at)
{
    return trigraph(file, at) ? 3 : 1;
}

static size_t newline_length(const struct inc_file *file, size_t at)
{
    if (at == file->length)
        return 0;
    if (file->text[at] == '\r')
        return at + 1 < file->length && file->text[at + 1] == '\n' ? 2 : 1;
    return file->text[at] == '\n';
}

/* The next character after any line splices, with every kind of newline as '\n'. */
static int peek(struct reader *r)
{
    const struct inc_file *file = r->file;
    while (r->at < file->length) {
        unsigned char c = trigraph(file, r->at) ?: file->text[r->at];
        if (c != '\\')
            return c == '\r' ? '\n' : c;

        /* Compilers forgive blanks between the backslash and the newline. */
        size_t after = r->at + character_length(file, r->at);
        while (after < file->length && is_blank(file->text[after]))
            after++;
        if (!newline_length(file, after))
            return c;
        r->at = after + newline_length(file, after);
        r->line++;
    }
    return END;
}

static int skip(struct reader *r)
{
    int c = peek(r);
    if (c == '\n') {
        r->at += newline_length(r->file, r->at);
        r->line++;
    } else if (c != END) {
        r->at += character_length(r->file, r->at);
    }
    return c;
}

static int take(struct reader *r)
{
    int c = skip(r);
    if (r->keeping)
        inc_append(r->arena, &r->kept, &(char){(char)c}, 1);
    return c;
}

static bool at_line_end(struct reader *r)
{
    return peek(r) == '\n' || peek(r) == END;
}

static bool skip_pair(struct reader *r, int first, int second)
{
    if (peek(r) != first)
        return false;
    struct reader ahead = *r;
    skip(&ahead);
    if (skip(&ahead) != second)
        return false;
    *r = ahead;
    return true;
}

static bool skip_comment(struct reader *r)
{
    if (skip_pair(r, '/', '/')) {
        while (!at_line_end(r))
            skip(r);
        return true;
    }
    if (!skip_pair(r, '/', '*'))
        return false;
    while (!skip_pair(r, '*', '/')) {
        if (skip(r) == END) {
            r->file->defect = "unterminated comment";
            break;
        }
    }
    return true;
}

static void skip_space(struct reader *r)
{
    do {
        while (is_blank(peek(r)))
            skip(r);
    } while (skip_comment(r));
}

/* A quote that is never closed, as in the prose of a skipped group, ends with its line. */
static void take_until(struct reader *r, int closer, bool escapes)
{
    while (!at_line_end(r)) {
        int c = take(r);
        if (c == closer)
            return;
        if (c == '\\' && escapes && !at_line_end(r))
            take(r);
    }
}

static void take_line(struct reader *r)
{
    while (!at_line_end(r)) {
        if (peek(r) == '/' && skip_comment(r)) {
            if (r->keeping)
                inc_append(r->arena, &r->kept, " ", 1);
            continue;
        }
        int c = take(r);
        if (c == '"' || c == '\'')
            take_until(r, c, true);
    }
    skip(r);
}

static const char *hand_over_kept(struct reader *r)
{
    while (r->kept.length && is_blank(r->kept.data[r->kept.length - 1]))
        r->kept.length--;
    const char *kept = r->kept.length ? inc_copy(r->arena, r->kept.data, r->kept.length) : "";
    r->kept.length = 0;
    return kept;
}

static enum inc_kind kind_of(const char *keyword)
{
    static const struct {
        char keyword[13];
        enum inc_kind kind;
    } kinds[] = {
        {"define", INC_DEFINE},   {"undef", INC_UNDEF},
        {"include", INC_INCLUDE}, {"if", INC_IF},
        {"ifdef", INC_IF},        {"ifndef", INC_IF},
        {"elif", INC_ELSE},       {"elifdef", INC_ELSE},
        {"elifndef", INC_ELSE},   {"else", INC_ELSE},
        {"endif", INC_ENDIF},     {"line", INC_LINE},
        {"import", INC_INCLUDE},  {"include_next", INC_INCLUDE},
        {"embed", INC_EMBED},     {"pragma", INC_PRAGMA},
    };
    for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++) {
        if (!strcmp(keyword, kinds[i].keyword))
            return kinds[i].kind;
    }
    return INC_OTHER;
}

static bool names_a_file(const struct inc_directive *directive)
{
    return directive->kind == INC_INCLUDE || directive->kind == INC_EMBED;
}

/* Reads what follows a '#'. */
static struct inc_directive *read_directive(struct reader *r)
{
    struct inc_directive *directive = inc_alloc(r->arena, sizeof(*directive));
    r->keeping = true;

    skip_space(r);
    if (peek(r) >= '0' && peek(r) <= '9') {
        directive->keyword = "line"; /* as a preprocessor writes it: # 12 "name" */
    } else {
        while (is_word(peek(r)))
            take(r);
        directive->keyword = hand_over_kept(r);
    }
    directive->kind = kind_of(directive->keyword);

    /* A header's name has neither comments nor escapes. */
    skip_space(r);
    if (names_a_file(directive) && (peek(r) == '<' || peek(r) == '"'))
        take_until(r, take(r) == '<' ? '>' : '"', false);
    take_line(r);
    directive->operand = hand_over_kept(r);
    if (directive->kind == INC_PRAGMA && inc_after_word(directive->operand, "once"))
        directive->kind = INC_ONCE;

    r->keeping = false;
    directive->end = r->at;
    directive->next_line = r->line;
    return directive;
}

struct inc_directive inc_read_code(struct inc_arena *arena, struct inc_file *file, size_t start,
                                   long line)
{
    struct reader r = {.arena = arena, .file = file, .at = start, .line = line};
    skip_space(&r);
    r.keeping = true;
    take_line(&r);
    return (struct inc_directive){.operand = hand_over_kept(&r),
                                  .start = start,
                                  .end = r.at,
                                  .line = line,
                                  .next_line = r.line};
}

const char *inc_tests_undefined(const struct inc_directive *directive)
{
    const char *text = directive->operand;
    if (!strcmp(directive->keyword, "ifndef"))
        return text;
    if (strcmp(directive->keyword, "if") != 0 || *text != '!')
        return NULL;

    if (!(text = inc_after_word(inc_skip_blanks(text + 1), "defined")))
        return NULL;
    bool bracketed = *text == '(';
    const char *name = inc_skip_blanks(text + bracketed);
    const char *rest = inc_skip_blanks(name + inc_word_length(name));
    return strcmp(rest, bracketed ? ")" : "") ? NULL : name;
}

static const struct inc_directive *skip_once(const struct inc_directive *directive)
{
    while (directive && directive->kind == INC_ONCE)
        directive = directive->next;
    return directive;
}

/* For a text with balanced conditionals, and no code outside them. */
static void find_guard(struct inc_file *file)
{
    const struct inc_directive *test = skip_once(file->directives);
    const char *name = test ? inc_tests_undefined(test) : NULL;
    if (!name)
        return;

    const struct inc_directive *define = skip_once(test->next);
    size_t length = inc_word_length(name);
    if (define->kind != INC_DEFINE || inc_word_length(define->operand) != length ||
        memcmp(define->operand, name, length) != 0)
        return;

    const struct inc_directive *last = define;
    for (size_t depth = 1; depth;) {
        last = last->next;
        if (last->kind == INC_ELSE && depth == 1)
            return;
        depth += (last->kind == INC_IF) - (last->kind == INC_ENDIF);
    }
    if (skip_once(last->next))
        return;
    file->guard_if = test;
    file->guard_define = define;
    file->guard_endif = last;
}

static void note_directive(struct inc_file *file, const struct inc_directive *directive,
                           size_t *depth)
{
    switch (directive->kind) {
    case INC_IF:
        ++*depth;
        break;
    case INC_ELSE:
    case INC_ENDIF:
        if (!*depth)
            file->defect = "conditional directive without an if";
        else if (directive->kind == INC_ENDIF)
            --*depth;
        break;
    case INC_ONCE:
        file->may_be_once = true;
        file->is_once |= !*depth && !file->needs_files;
        break;
    default:
        break;
    }
    if (names_a_file(directive) || strstr(directive->operand, "__has_include") ||
        strstr(directive->operand, "__has_embed"))
        file->needs_files = true;
}

static bool mentions(const struct inc_file *file, const char *word)
{
    return memmem(file->text, file->length, word, strlen(word));
}

struct inc_file *inc_scan(struct inc_arena *arena, const char *text, size_t length)
{
    /* A byte-order mark is forgiven only at the very start of what the compiler reads. */
    size_t mark = length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    struct inc_file *file = inc_alloc(arena, sizeof(*file));
    file->text = text + mark;
    file->length = length - mark;
    file->bytes = text;
    file->size = length;
    file->has_pragma_operator = mentions(file, "_Pragma");
    file->needs_markers = mentions(file, "__INCLUDE_LEVEL__") || mentions(file, "__BASE_FILE__");

    struct reader r = {.arena = arena, .file = file, .line = 1};
    struct inc_directive **tail = &file->directives;
    size_t depth = 0;
    bool unconditional_code = false;
    while (r.at < file->length) {
        size_t start = r.at;
        long line = r.line;
        skip_space(&r);
        if (peek(&r) == '#') {
            skip(&r);
        } else if (!skip_pair(&r, '%', ':')) {
            unconditional_code |= !depth && !at_line_end(&r);
            take_line(&r);
            continue;
        }
        struct inc_directive *directive = read_directive(&r);
        directive->start = start;
        directive->line = line;
        note_directive(file, directive, &depth);
        *tail = directive;
        tail = &directive->next;
    }

    if (depth && !file->defect)
        file->defect = "unterminated conditional directive";
    if (!file->defect && !unconditional_code)
        find_guard(file);
    return file;
}
