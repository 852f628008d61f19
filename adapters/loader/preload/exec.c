/* Mends the kept lists in the environment of each program that this process starts. These calls may
 * come after vfork, so they use the stack alone. */
#include "keep.h"

#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>
#include <unistd.h>

static struct {
    typeof(execv) *execv, *execvp;
    typeof(execve) *execve, *execvpe;
    typeof(posix_spawn) *posix_spawn, *posix_spawnp;
} next;

/* Another library's constructor may start a program before this one has run. */
__attribute__((constructor)) static void find_next(void)
{
    if (next.posix_spawnp) return;
#define FIND(function) next.function = dlsym(RTLD_NEXT, #function)
    FIND(execv), FIND(execvp), FIND(execve), FIND(execvpe), FIND(posix_spawn), FIND(posix_spawnp);
}

/* The index of the list's entry, or else of the null at the end. */
static size_t find_list(const kept_t *kept, char *const env[])
{
    size_t at = 0;
    while (env[at] && !assigned_value(kept, env[at])) at++;
    return at;
}

static bool is_whole(const kept_t *kept, const char *entry)
{
    return entry && strstr(assigned_value(kept, entry), kept->items);
}

typedef struct {
    size_t entries, text_bytes;
} room_t;

/* What a mended copy takes. It has no new text where nothing is lacking. */
static room_t measure(char *const env[])
{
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

static char *const *mend(char *const env[], room_t room, char **copy, char *text)
{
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
#define MENDED(env)                                                                                \
    ({                                                                                             \
        find_next();                                                                               \
        room_t room = measure(env);                                                                \
        char **copy = alloca(room.entries * sizeof *copy), *text = alloca(room.text_bytes);        \
        room.text_bytes ? mend(env, room, copy, text) : env;                                       \
    })

EXPORTED int execve(const char *path, char *const argv[], char *const env[])
{
    env = MENDED(env);
    return next.execve(path, argv, env);
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const env[])
{
    env = MENDED(env);
    return next.execvpe(file, argv, env);
}

EXPORTED int execv(const char *path, char *const argv[])
{
    char *const *env = MENDED(environ);
    return env == environ ? next.execv(path, argv) : next.execve(path, argv, env);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
    char *const *env = MENDED(environ);
    return env == environ ? next.execvp(file, argv) : next.execvpe(file, argv, env);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[], char *const env[])
{
    env = MENDED(env);
    return next.posix_spawn(pid, path, actions, attributes, argv, env);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const argv[], char *const env[])
{
    env = MENDED(env);
    return next.posix_spawnp(pid, file, actions, attributes, argv, env);
}
