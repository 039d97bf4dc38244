/* Build options. OpenCL does not say how they are quoted, so this accepts what drivers do. */
#include <string.h>
#include <sys/stat.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/macros.h"
#include "shim/cl/includes/options.h"

#define SPACES " \t\r\n\f\v"

struct word {
    const char *start, *end;
};

/* The quote that closes the one at `text`, or NULL if that one is an ordinary character. */
static const char *closing_quote(const char *text)
{
    if (*text != '"' && *text != '\'')
        return NULL;
    for (const char *at = text + 1; *at; at++) {
        if (*at == *text)
            return at;
        if (*at == '\\' && at[1])
            at++;
    }
    return NULL;
}

static bool is_escape(const char *text)
{
    return text[0] == '\\' && text[1] && strchr("\"\\ ", text[1]);
}

static struct word next_word(const char *text)
{
    struct word word = {.start = text + strspn(text, SPACES)};
    for (word.end = word.start; *word.end && !strchr(SPACES, *word.end); word.end++) {
        /* An apostrophe within a word is more likely part of a path than a quote. */
        bool starts_value = word.end == word.start || word.end[-1] == '=' ||
                            (word.end == word.start + 2 && *word.start == '-');
        if (is_escape(word.end))
            word.end++;
        else if ((*word.end == '"' || starts_value) && closing_quote(word.end))
            word.end = closing_quote(word.end);
    }
    return word;
}

/* Undoes escapes, and takes off quotes around the whole word. With `inner`, the others too. */
static char *unquote(struct inc_arena *arena, struct word word, bool inner)
{
    if (word.start < word.end && closing_quote(word.start) == word.end - 1) {
        word.start++;
        word.end--;
    }
    char *plain = inc_alloc(arena, word.end - word.start + 1), *tail = plain;
    const char *closer = NULL;
    for (const char *at = word.start; at < word.end; at++) {
        const char *match = inner && !closer ? closing_quote(at) : NULL;
        if (at == closer)
            closer = NULL;
        else if (match && match < word.end)
            closer = match;
        else
            *tail++ = *(is_escape(at) && at + 1 < word.end ? ++at : at);
    }
    return plain;
}

/* Turns NAME=VALUE into the operand of a #define. */
static const char *as_definition(struct inc_arena *arena, char *option)
{
    char *equals = strchr(option, '=');
    if (equals) {
        *equals = ' ';
        return option;
    }
    struct inc_text text = {0};
    inc_printf(arena, &text, "%s 1", option);
    return text.data;
}

static void define(struct inc_job *job, struct word value)
{
    struct inc_arena *arena = &job->arena;
    const char *quoted = as_definition(arena, unquote(arena, value, false));
    const char *plain = as_definition(arena, unquote(arena, value, true));
    inc_define(job, quoted, true, NULL)->unquoted = plain + inc_word_length(plain);
}

/* Keeps the list in order of rank. As in clang, a folder counts only where it first comes. */
static void add_folder(struct inc_job *job, const char *path, unsigned rank)
{
    struct stat status = {0};
    bool exists = !stat(*path ? path : ".", &status);
    struct inc_folder **link = &job->folders;
    for (; *link && (*link)->rank <= rank; link = &(*link)->next) {
        if (exists && (*link)->rank != INC_QUOTED_ONLY && (*link)->device == status.st_dev &&
            (*link)->inode == status.st_ino)
            return;
    }
    struct inc_folder *folder = inc_alloc(&job->arena, sizeof(*folder));
    *folder = (struct inc_folder){*link, path, rank, status.st_dev, status.st_ino};
    *link = folder;
}

/*
 * OpenCL has only the first three. Some drivers pass the others on to clang, and some reject them,
 * so they stay among the options.
 */
static const struct flag {
    const char *name;
    enum {
        DEFINE,
        UNDEFINE,
        FOLDER,
        FORCE
    } action;
    unsigned rank;
    const char *replacement; /* for the flag and its value, or NULL to keep them */
} flags[] = {
    {"-D", DEFINE, 0, NULL},
    {"-U", UNDEFINE, 0, NULL},
    {"-I", FOLDER, INC_USER, ""},
    {"-iquote", FOLDER, INC_QUOTED_ONLY, NULL},
    {"-isystem", FOLDER, INC_SYSTEM, NULL},
    {"-idirafter", FOLDER, INC_AFTER, NULL},
    {"-include", FORCE, 0, "-include /dev/null "},
};

static const struct flag *find_flag(struct word word)
{
    for (const struct flag *flag = flags; flag < flags + sizeof(flags) / sizeof(*flags); flag++) {
        size_t length = strlen(flag->name);
        if ((size_t)(word.end - word.start) >= length && !memcmp(word.start, flag->name, length))
            return flag;
    }
    return NULL;
}

const char *inc_read_options(struct inc_job *job, const char *options)
{
    struct inc_arena *arena = &job->arena;
    struct inc_text kept = {0};
    const char *copied = options;
    job->folders = NULL;
    job->forced.length = 0;

    for (struct word word = next_word(options); *word.start; word = next_word(word.end)) {
        /* The flag may be inside the quotes too: "-I/a folder". */
        struct word value = word;
        if (closing_quote(word.start) == word.end - 1)
            value = (struct word){word.start + 1, word.end - 1};
        const struct flag *flag = find_flag(value);
        if (!flag)
            continue;

        value.start += strlen(flag->name);
        if (value.start == value.end) {
            value = next_word(word.end);
            if (!*value.start)
                break; /* left in, for the driver to reject */
            word.end = value.end;
        }
        while (value.start < value.end && *value.start == ' ')
            value.start++;

        if (flag->action == DEFINE)
            define(job, value);
        else if (flag->action == UNDEFINE)
            inc_define(job, unquote(arena, value, true), false, NULL);
        else if (flag->action == FOLDER)
            add_folder(job, unquote(arena, value, true), flag->rank);
        else
            inc_printf(arena, &job->forced, "#include \"%s\"\n", unquote(arena, value, true));
        if (flag->replacement) {
            inc_printf(arena, &kept, "%.*s%s", (int)(word.start - copied), copied,
                       flag->replacement);
            copied = word.end + strspn(word.end, SPACES);
        }
    }
    add_folder(job, "", INC_WORKING);
    inc_append(arena, &kept, copied, strlen(copied));
    return kept.data;
}
