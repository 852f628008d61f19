/* Stands in for /dev/knem, by taking over open and ioctl. It copies through /proc/PID/mem, which a
 * filter on cross-memory attach leaves alone. It pins nothing.
 *
 * As in the driver, a context lasts until the last copy of its descriptor is closed, a new region
 * gets the lowest free number, and destroying a region does not stop a copy that has begun. A
 * descriptor is the state's file, locked at the byte that numbers its context. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include "standin.h"
#include "abi.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The byte whose lock guards the contexts, and what counts as a long copy. */
enum { GUARD = MOST_CONTEXTS, LONG = 4096 };

static struct standin *_Atomic state;
static struct stat state_file;

static int open_state(int flags) {
    return syscall(SYS_openat, AT_FDCWD, getenv("KNEM_STANDIN"), flags, 0);
}

struct standin *knem_standin(void) {
    if (!state) {
        int file = open_state(O_RDWR | O_CLOEXEC);
        assert(ftruncate(file, sizeof *state) == 0 && fstat(file, &state_file) == 0);
        state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        assert(state != MAP_FAILED);
        close(file);
    }
    return state;
}

static int lock(int file, int command, short type, int byte) {
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return TEMP_FAILURE_RETRY(fcntl(file, command, &range)) < 0 ? -1 : range.l_type;
}

static int enter(void) {
    int guard = open_state(O_RDWR | O_CLOEXEC);
    assert(lock(guard, F_OFD_SETLKW, F_WRLCK, GUARD) >= 0);
    return guard;
}

static void leave(int guard) {
    lock(guard, F_OFD_SETLK, F_UNLCK, GUARD);
    close(guard);
}

static bool is_open(int guard, uint64_t context) {
    return context < MOST_CONTEXTS && lock(guard, F_OFD_GETLK, F_WRLCK, context) != F_UNLCK;
}

static int misuse(const char *what, int error) {
    fprintf(stderr, "knem stand-in: %s\n", what);
    state->misuses++;
    return error;
}

static struct region *find(int guard, uint64_t cookie) {
    if (!is_open(guard, cookie >> 32)) return NULL;
    struct context *context = &state->contexts[cookie >> 32];
    uint32_t number = (uint32_t)cookie ^ context->mask;
    bool exists = number < MOST_REGIONS && context->regions[number].span_count;
    return exists ? &context->regions[number] : NULL;
}

int knem_standin_regions(int protection) {
    struct context *contexts = knem_standin()->contexts;
    int guard = enter(), count = 0;
    for (int context = 0; context < MOST_CONTEXTS; context++) {
        struct region *regions = is_open(guard, context) ? contexts[context].regions : NULL;
        for (int at = 0; regions && at < MOST_REGIONS; at++)
            count += regions[at].span_count &&
                     (protection < 0 || (int)regions[at].protection == protection);
    }
    leave(guard);
    return count;
}

static bool can_pin(struct span span, bool writable) {
    uint64_t from, to, at = span.start;
    char modes[5];
    FILE *maps = fopen("/proc/self/maps", "re");
    assert(maps);
    while (fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]", &from, &to, modes) == 3)
        if (from <= at && at < to && modes[0] == 'r' && (!writable || modes[1] == 'w')) at = to;
    fclose(maps);
    return at - span.start >= span.length;
}

static int create(int context, struct creation *creation) {
    struct region made = {creation->span_count, creation->protection, {{0}}};
    if (creation->flags || creation->padding || made.span_count - 1 >= MOST_SPANS ||
        !made.protection || made.protection & ~(PROT_READ | PROT_WRITE))
        return misuse("a region with odd fields", EINVAL);
    if (state->create_errno) return state->create_errno;
    memcpy(made.spans, (void *)creation->spans, made.span_count * sizeof(struct span));
    for (uint32_t at = 0; at < made.span_count; at++)
        if (!can_pin(made.spans[at], made.protection & PROT_WRITE)) return EFAULT;

    struct context *own = &state->contexts[context];
    int guard = enter(), number = 0;
    while (number < MOST_REGIONS && own->regions[number].span_count) number++;
    if (number < MOST_REGIONS) {
        own->regions[number] = made;
        creation->cookie = (uint64_t)context << 32 | (number ^ own->mask);
        state->created++;
    }
    leave(guard);
    return number < MOST_REGIONS ? 0 : ENOMEM;
}

static int destroy(uint64_t context, uint64_t cookie) {
    int guard = enter();
    struct region *region = cookie >> 32 == context ? find(guard, cookie) : NULL;
    if (region) {
        region->span_count = 0;
        state->destroyed++;
    }
    leave(guard);
    return region ? 0 : misuse("destroying a region that is gone or another's", EINVAL);
}

static bool move(int memory, bool writes, uint64_t local, uint64_t remote, uint64_t length) {
    ssize_t moved = writes ? pwrite(memory, (void *)local, length, remote)
                           : pread(memory, (void *)local, length, remote);
    return (uint64_t)moved == length;
}

static int copy(struct inline_copy *copy) {
    if (copy->flags || copy->padding || copy->span_count != 1)
        return misuse("a copy with odd fields", EINVAL);
    if (state->copy_errno) return state->copy_errno;
    int guard = enter();
    struct region *found = find(guard, copy->cookie), region = found ? *found : (struct region){0};
    int pid = found ? state->contexts[copy->cookie >> 32].pid : 0;
    leave(guard);
    if (!found) return EINVAL;
    if (!(region.protection & (copy->writes ? PROT_WRITE : PROT_READ))) return EACCES;

    char name[32];
    snprintf(name, sizeof name, "/proc/%d/mem", pid);
    int memory = open(name, O_RDWR | O_CLOEXEC);
    struct span local = *(struct span *)copy->spans;
    uint64_t skip = copy->offset, done = 0;
    bool is_well = memory >= 0 && !state->copies_fail;
    for (struct span *span = region.spans; span < region.spans + region.span_count; span++) {
        uint64_t within = skip < span->length ? skip : span->length, left = local.length - done;
        uint64_t length = left < span->length - within ? left : span->length - within;
        uint64_t here = local.start + done, there = span->start + within, half = length / 2;
        is_well = is_well && move(memory, copy->writes, here, there, half);
        for (int naps = 0; length >= LONG && state->holds_copies && naps < 20000; naps++) {
            state->is_holding = 1;
            usleep(1000);
        }
        is_well = is_well && move(memory, copy->writes, here + half, there + half, length - half);
        skip -= within;
        done += length;
    }
    close(memory);
    if (done < local.length) misuse("a copy past a region's end, which is cut short", 0);
    if (is_well && done >= LONG)
        *(copy->writes ? &state->bytes_written : &state->bytes_read) += done;
    copy->status = is_well ? COPY_SUCCEEDED : COPY_FAILED;
    return 0;
}

static int serve(int file, unsigned request, void *argument) {
    if ((fcntl(file, F_GETFL) & O_ACCMODE) == O_RDONLY) return EBADF;
    switch (request) {
    case GET_INFO:
        *(struct info *)argument = (struct info){state->abi ?: KNEM_ABI, 0, 0, state->forced_flags};
        return 0;
    case CREATE_REGION: return create(lseek(file, 0, SEEK_CUR), argument);
    case DESTROY_REGION: return destroy(lseek(file, 0, SEEK_CUR), *(uint64_t *)argument);
    case INLINE_COPY: return copy(argument);
    default: return misuse("an unknown request", ENOSYS);
    }
}

int ioctl(int file, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    struct stat it;
    if (!state || fstat(file, &it) || it.st_dev != state_file.st_dev ||
        it.st_ino != state_file.st_ino)
        return syscall(SYS_ioctl, file, request, argument);
    return (errno = serve(file, request, argument)) ? -1 : 0;
}

static int open_device(int flags) {
    if ((errno = knem_standin()->open_errno)) return -1;
    if (!(flags & O_CLOEXEC)) misuse("a descriptor that stays open on exec", 0);
    int file = open_state(flags), context = 0;
    if (file < 0 || (flags & O_ACCMODE) == O_RDONLY) return file;
    /* Under Yama, this lets the other processes of the test in. */
    prctl(PR_SET_PTRACER, getppid());
    int guard = enter();
    while (lock(file, F_OFD_SETLK, F_WRLCK, context) < 0) assert(++context < MOST_CONTEXTS);
    struct context *own = &state->contexts[context];
    *own = (struct context){.pid = getpid()};
    assert(getrandom(&own->mask, sizeof own->mask, 0) > 0 && lseek(file, context, SEEK_SET) >= 0);
    leave(guard);
    return file;
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;
    va_end(rest);
    if (strcmp(path, "/dev/knem") == 0) return open_device(flags);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
