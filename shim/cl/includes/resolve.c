/* From the operand of an #include to the headers that it may mean. Each header is read once. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/expand.h"
#include "shim/cl/includes/resolve.h"

static struct inc_file *add_header(struct inc_job *job, const char *text, size_t length)
{
    struct inc_file *file = inc_scan(&job->arena, text, length);
    file->number = job->headers ? job->headers->number + 1 : 0;
    file->next = job->headers;
    return job->headers = file;
}

/* The path without "." and "..", for embedded headers, which have no file system to do it. */
static const char *normalize(struct inc_arena *arena, const char *path)
{
    char *plain = inc_alloc(arena, strlen(path) + 2), *tail = plain;
    if (*path == '/')
        *tail++ = '/';
    char *floor = tail; /* what ".." cannot take back */
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        bool up = length == 2 && !memcmp(path, "..", 2);
        if (up && tail > floor) {
            do
                tail--;
            while (tail > floor && tail[-1] != '/');
        } else if (length != 1 || *path != '.') {
            tail = mempcpy(tail, path, length);
            *tail++ = '/';
            if (up)
                floor = tail;
        }
    }
    *tail = '\0';
    return plain;
}

static struct inc_place find_embedded(struct inc_job *job, const char *path)
{
    const char *wanted = normalize(&job->arena, path);
    for (size_t i = 0; i < job->embedded_count; i++) {
        const struct embedded_header *header = &job->embedded[i];
        if (!strstr(header->name, basename(path)) ||
            strcmp(normalize(&job->arena, header->name), wanted) != 0)
            continue;

        struct inc_file *file = job->headers;
        while (file && file->embedded != header)
            file = file->next;
        if (!file) {
            file = add_header(job, header->text, strlen(header->text));
            file->embedded = header;
        }
        return (struct inc_place){.file = file, .path = header->name};
    }
    return (struct inc_place){0};
}

/* Returns the number of bytes read, or -1 with errno set. */
static ssize_t read_file(const char *path, char *text, size_t size)
{
    /* O_NONBLOCK, in case a FIFO has taken the file's place since the stat(). */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return -1;
    size_t length = 0;
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(fd, text + length, size - length))) > 0)
        length += count;
    int error = errno;
    close(fd);
    errno = error;
    return count < 0 ? -1 : (ssize_t)length;
}

/* A header that is there but cannot be read just now must not pass for one that is not there. */
static struct inc_place not_found(struct inc_job *job, int error)
{
    if (error == ENOMEM || error == EMFILE || error == ENFILE)
        inc_fail(&job->arena);
    return (struct inc_place){0};
}

static struct inc_place find_on_disk(struct inc_job *job, const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return not_found(job, errno);
    if (!S_ISREG(status.st_mode))
        return not_found(job, 0);
    for (struct inc_file *file = job->headers; file; file = file->next) {
        if (!file->embedded && file->device == status.st_dev && file->inode == status.st_ino)
            return (struct inc_place){.file = file, .path = path};
    }

    if (status.st_size > (off_t)INCLUDES_MAX_SOURCE)
        inc_fail(&job->arena);
    char *text = inc_alloc(&job->arena, status.st_size);
    ssize_t length = read_file(path, text, status.st_size);
    if (length < 0)
        return not_found(job, errno);
    /* A compiler takes a NUL for a blank, but here it would end the result. */
    const char *bytes = memchr(text, '\0', length) ? inc_copy(&job->arena, text, length) : text;
    for (char *nul = text; (nul = memchr(nul, '\0', text + length - nul));)
        *nul = ' ';

    struct inc_file *file = add_header(job, text, length);
    file->bytes = bytes;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    return (struct inc_place){.file = file, .path = path};
}

static const char *join(struct inc_job *job, const char *folder, size_t length, const char *name)
{
    struct inc_text path = {0};
    inc_append(&job->arena, &path, folder, length);
    inc_printf(&job->arena, &path, length && folder[length - 1] != '/' ? "/%s" : "%s", name);
    return path.data;
}

/* The closing quote or bracket of the name that `text` starts with, or NULL. */
static const char *end_of_name(const char *text)
{
    return *text == '"' || *text == '<' ? strchr(text + 1, *text == '"' ? '"' : '>') : NULL;
}

static struct inc_place find_in_folders(struct inc_job *job, const struct inc_folder *folder,
                                        const char *name, bool quoted)
{
    for (; folder; folder = folder->next) {
        if (folder->rank == INC_QUOTED_ONLY && !quoted)
            continue;
        struct inc_place place =
            find_on_disk(job, join(job, folder->path, strlen(folder->path), name));
        place.folder = folder;
        if (place.file)
            return place;
    }
    return (struct inc_place){0};
}

struct inc_place inc_find(struct inc_job *job, struct inc_place from, const char *name, bool next)
{
    bool quoted = *name == '"';
    const char *end = end_of_name(name);
    if (!end)
        return (struct inc_place){0};
    name = inc_copy(&job->arena, name + 1, end - name - 1);

    /* In a file that no search found, clang takes #include_next for #include. */
    if (next && from.folder && *name != '/')
        return find_in_folders(job, from.folder->next, name, true);
    struct inc_place place = find_embedded(job, name);
    if (place.file && !(next && place.file == from.file))
        return place;
    if (*name == '/')
        return find_on_disk(job, name);

    if (quoted && !(next && from.file->embedded)) {
        const char *beside = join(job, from.path, basename(from.path) - from.path, name);
        place = from.file->embedded ? find_embedded(job, beside) : find_on_disk(job, beside);
        place.folder = from.folder;
        if (place.file)
            return place;
    }
    return find_in_folders(job, job->folders, name, quoted);
}

static struct inc_target *find_target(struct inc_job *job, struct inc_place from, const char *name,
                                      bool next)
{
    struct inc_place place = inc_find(job, from, name, next);
    if (!place.file)
        return NULL;
    const char *parameters = end_of_name(name) + 1;
    struct inc_target *target = inc_alloc(&job->arena, sizeof(*target));
    target->place = place;
    target->parameters = inc_copy(&job->arena, parameters, strlen(parameters));
    return target;
}

static struct inc_target *resolve_macros(struct inc_expansion expansion, const char *operand,
                                         bool next)
{
    struct inc_job *job = expansion.job;
    struct inc_target *targets = NULL;
    do {
        struct inc_target *found =
            find_target(job, expansion.place, inc_expand(&expansion, operand), next);
        if (!found)
            continue;

        struct inc_target **target = &targets;
        while (*target && (strcmp((*target)->place.path, found->place.path) != 0 ||
                           strcmp((*target)->parameters, found->parameters) != 0))
            target = &(*target)->next;
        if (!*target)
            *target = found;
        struct inc_text *condition = &(*target)->condition;
        if (expansion.choices)
            inc_printf(&job->arena, condition, condition->length ? " || %s" : "%s",
                       inc_test_choices(&expansion));
    } while (inc_next_choices(&expansion));
    return targets;
}

struct inc_target *inc_resolve(struct inc_job *job, struct inc_place from, long line,
                               const struct inc_directive *directive)
{
    const char *operand = directive->operand;
    bool next = !strcmp(directive->keyword, "include_next");
    /* The parameters of an #embed may be macros too. */
    if (*operand == '<' || (*operand == '"' && directive->kind != INC_EMBED))
        return find_target(job, from, operand, next);

    /* Drivers differ on whether the quotes of -D NAME="x" are part of the value. */
    struct inc_expansion expansion = {.job = job, .place = from, .line = line};
    struct inc_target *targets = resolve_macros(expansion, operand, next);
    expansion.strip_quotes = true;
    return targets ? targets : resolve_macros(expansion, operand, next);
}
