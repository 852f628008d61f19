/* Mends the kept lists in the environment of each program that this process starts. The exec calls
 * may come after vfork, so they use the stack alone. */
#include "keep.h"

#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static struct {
    typeof(execv) *execv, *execvp;
    typeof(execve) *execve, *execvpe;
    typeof(posix_spawn) *posix_spawn, *posix_spawnp;
    typeof(system) *system;
    typeof(popen) *popen;
} next;

/* Another library's constructor may start a program before this one has run. */
__attribute__((constructor)) static void find_next(void) {
    if (next.posix_spawnp) return;
#define FIND(function) next.function = dlsym(RTLD_NEXT, #function)
    FIND(system), FIND(popen);
    FIND(execv), FIND(execvp), FIND(execve), FIND(execvpe), FIND(posix_spawn), FIND(posix_spawnp);
}

/* The index of the list's entry, or else of the null at the end. */
static size_t find_list(const kept_t *kept, char *const env[]) {
    size_t at = 0;
    while (env[at] && !assigned_value(kept, env[at])) at++;
    return at;
}

static bool is_whole(const kept_t *kept, const char *entry) {
    return entry && strstr(assigned_value(kept, entry), kept->items);
}

typedef struct {
    size_t entries, text_bytes;
} room_t;

/* What a mended copy takes. It has no new text where nothing is lacking. */
static room_t measure(char *const env[]) {
    room_t room = {.entries = 1};
    kept_t kept;
    for (size_t i = 0; env && env[i]; i++, room.entries++) {
        if (!parse_kept(env[i], &kept)) continue;
        const char *entry = env[find_list(&kept, env)];
        if (is_whole(&kept, entry)) continue;
        room.entries++;
        room.text_bytes += strlen(env[i]) + (entry ? strlen(entry) : 0);
    }
    return room;
}

static char *const *mend(char *const env[], room_t room, char **copy, char *text) {
    kept_t kept;
    memset(copy, 0, room.entries * sizeof *copy);
    for (size_t i = 0; env[i]; i++) copy[i] = env[i];
    for (size_t i = 0; env[i]; i++) {
        if (!parse_kept(env[i], &kept)) continue;
        const char *entry = env[find_list(&kept, env)];
        if (is_whole(&kept, entry)) continue;
        const char *own = entry ? assigned_value(&kept, entry) : "";
        copy[find_list(&kept, copy)] = text;
        /* The name goes on as NAME=ITEMS. */
        text = stpcpy(text, kept.name);
        if (*own) text = stpcpy(stpcpy(text, ":"), own);
        text++;
    }
    return copy;
}

/* Gives `env` itself, or a mended copy that lasts until the calling function returns. */
#define MENDED(env)                                                                         \
    ({                                                                                      \
        find_next();                                                                        \
        room_t room = measure(env);                                                         \
        char **copy = alloca(room.entries * sizeof *copy), *text = alloca(room.text_bytes); \
        room.text_bytes ? mend(env, room, copy, text) : env;                                \
    })

EXPORTED int execve(const char *path, char *const argv[], char *const env[]) {
    env = MENDED(env);
    return next.execve(path, argv, env);
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const env[]) {
    env = MENDED(env);
    return next.execvpe(file, argv, env);
}

EXPORTED int execv(const char *path, char *const argv[]) {
    char *const *env = MENDED(environ);
    return env == environ ? next.execv(path, argv) : next.execve(path, argv, env);
}

EXPORTED int execvp(const char *file, char *const argv[]) {
    char *const *env = MENDED(environ);
    return env == environ ? next.execvp(file, argv) : next.execvpe(file, argv, env);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[],
                         char *const env[]) {
    env = MENDED(env);
    return next.posix_spawn(pid, path, actions, attributes, argv, env);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const argv[],
                          char *const env[]) {
    env = MENDED(env);
    return next.posix_spawnp(pid, file, actions, attributes, argv, env);
}

/* The C library's other ways to start a program call none of the above by name. */

static size_t count_arguments(const char *first, va_list rest) {
    va_list copy;
    size_t count = 1;
    va_copy(copy, rest);
    for (const char *word = first; word; word = va_arg(copy, const char *)) count++;
    va_end(copy);
    return count;
}

/* Declares `argv`, with the arguments from `first` to the null, and `rest`, with those after it. */
#define COLLECT_ARGUMENTS(first)              \
    va_list rest;                             \
    va_start(rest, first);                    \
    char *argv[count_arguments(first, rest)]; \
    argv[0] = (char *)first;                  \
    for (size_t i = 0; argv[i]; i++) argv[i + 1] = va_arg(rest, char *)

EXPORTED int execl(const char *path, const char *first, ...) {
    COLLECT_ARGUMENTS(first);
    va_end(rest);
    return execv(path, argv);
}

EXPORTED int execlp(const char *file, const char *first, ...) {
    COLLECT_ARGUMENTS(first);
    va_end(rest);
    return execvp(file, argv);
}

EXPORTED int execle(const char *path, const char *first, ...) {
    COLLECT_ARGUMENTS(first);
    char *const *env = va_arg(rest, char *const *);
    va_end(rest);
    return execve(path, argv, env);
}

/* These two take no environment, and other threads may be reading this process's, so the shell
 * mends its own. This gives the command with that step in front, or null where nothing is lacking.
 */
static char *mend_in_shell(const char *command) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ_";
    char *mended = NULL, *longer;
    kept_t kept;
    find_next();
    for (char **entry = environ; command && entry && *entry; entry++) {
        if (!parse_kept(*entry, &kept) || is_whole(&kept, environ[find_list(&kept, environ)]))
            continue;
        int length = kept.name_length;
        if (!length || strspn(kept.name, letters) != kept.name_length) continue;
        if (asprintf(&longer,
                     "export %2$.*1$s=\"$" KEEP_PREFIX "%2$.*1$s${%2$.*1$s:+:$%2$.*1$s}\"; %3$s",
                     length, kept.name, mended ?: command) < 0)
            break;
        free(mended);
        mended = longer;
    }
    return mended;
}

EXPORTED int system(const char *command) {
    char *mended = mend_in_shell(command);
    int status = next.system(mended ?: command);
    free(mended);
    return status;
}

EXPORTED FILE *popen(const char *command, const char *mode) {
    char *mended = mend_in_shell(command);
    FILE *stream = next.popen(mended ?: command, mode);
    free(mended);
    return stream;
}
