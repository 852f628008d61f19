/* A registration is used again while its pages stay, and never once they are gone. */
#include "verbs.h"
#include "seccomp.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum { SIZE = 128 * KIB, PAGE = 4096, RW = PROT_READ | PROT_WRITE };

static struct peer echo;

/* Each nudge announces a message, which is answered with another. */
static void answer_each(struct peer parent) {
    char byte;
    for (int tag = 0; read(parent.channel, &byte, 1) == 1; tag += 2) {
        receive_pattern(parent, tag, SIZE);
        send_pattern(parent, tag + 1, SIZE);
    }
}

/* The worker is promised reports of releases, and gets none. */
static void begin(void) {
    set("TAGWIRE_DEVICES", "rxe0");
    worker = new_worker_with("parent", TAGWIRE_WORKER_RELEASES_ARE_REPORTED);
    echo = spawn("echo", answer_each);
}

static void end(void) {
    CHECK(shutdown(echo.channel, SHUT_WR) == 0);
    join(echo);
}

/* Sends from a buffer and receives into it. Returns how many registrations of it that took. */
static long exchange(unsigned char *bytes) {
    static int tag;
    spy.watched = bytes;
    spy.watched_registrations = 0;
    for (size_t at = 0; at < SIZE; at++) bytes[at] = byte_at(tag, at);
    nudge(echo);
    OK(finish(tagwire_send(worker, echo.endpoint, KEY(tag), bytes, SIZE, &request), &request));
    OK(finish(tagwire_receive(worker, FROM(echo.endpoint, tag + 1), bytes, SIZE, &request),
              &request));
    check_pattern(bytes, tag + 1, SIZE);
    tag += 2;
    return spy.watched_registrations;
}

static void check_kept(unsigned char *bytes) {
    CHECK(exchange(bytes) == 1 && exchange(bytes) == 0);
}

static void check_not_kept(unsigned char *bytes) { CHECK(exchange(bytes) == 2); }

/* Every change of a mapping here is a raw system call, which no hook in the C library sees. */
static unsigned char *map(void *start, size_t length, int flags, int file) {
    long made = syscall(SYS_mmap, start, length, RW, flags, file, 0);
    CHECK(made != -1 && (!start || made == (long)start));
    return (unsigned char *)made;
}

static unsigned char *fresh(void *start, size_t length) {
    return map(start, length, MAP_PRIVATE | MAP_ANONYMOUS | (start ? MAP_FIXED : 0), -1);
}

static void unmap_and_map(unsigned char *bytes) {
    CHECK(syscall(SYS_munmap, bytes, SIZE) == 0);
    fresh(bytes, SIZE);
}

static void map_over_one_page(unsigned char *bytes) { fresh(bytes + SIZE / 2, PAGE); }

static void discard_one_page(unsigned char *bytes) {
    CHECK(syscall(SYS_madvise, bytes + SIZE - PAGE, PAGE, MADV_DONTNEED) == 0);
}

static void move(void *from, void *to, int flags) {
    flags |= MREMAP_MAYMOVE | MREMAP_FIXED;
    CHECK(syscall(SYS_mremap, from, SIZE, SIZE, flags, to) == (long)to);
}

static void move_over(unsigned char *bytes) { move(fresh(NULL, SIZE), bytes, 0); }

static void move_the_pages_away(unsigned char *bytes) {
    move(bytes, fresh(NULL, SIZE), MREMAP_DONTUNMAP);
}

/* The kernel raises no event for either of these calls. */
static void attach_over_and_detach(unsigned char *bytes) {
    int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    CHECK(shmat(segment, bytes, SHM_REMAP) == bytes && shmctl(segment, IPC_RMID, NULL) == 0);
    CHECK(shmdt(bytes) == 0);
    fresh(bytes, SIZE);
}

static void report_a_release(unsigned char *bytes) { tagwire_memory_released(bytes + SIZE - 1, 1); }

static void (*const CHANGES[])(unsigned char *) = {
    unmap_and_map,          discard_one_page,  move_over,       move_the_pages_away,
    attach_over_and_detach, map_over_one_page, report_a_release};

static void each_change_ends_a_registration(void (*check)(unsigned char *)) {
    begin();
    unsigned char *bytes = fresh(NULL, SIZE);
    check(bytes);
    for (size_t i = 0; i < COUNT(CHANGES); i++) {
        CHANGES[i](bytes);
        check(bytes);
    }
    end();
}

static void with_ucx_loaded_late(unsigned char *bytes) {
    check_kept(bytes);
    CHECK(dlopen("libucs.so.0", RTLD_NOW));
}

/* Another buffer brings the new mapping under watch before the old registration is looked up. */
static void watching_again_revives_nothing(void) {
    begin();
    unsigned char *bytes = fresh(NULL, 2 * SIZE);
    check_kept(bytes);
    attach_over_and_detach(bytes);
    fresh(bytes + SIZE, SIZE);
    check_kept(bytes + SIZE);
    check_kept(bytes);
    end();
}

static void the_heap_may_shrink_and_grow(void) {
    begin();
    check_kept(fresh(NULL, SIZE));
    unsigned char *bytes = sbrk(SIZE + PAGE);
    check_kept(bytes + PAGE);
    /* The buffer then lies in two mappings, since the heap's new part is not watched yet. */
    CHECK(sbrk(-SIZE / 2) == bytes + SIZE + PAGE && sbrk(SIZE / 2) != (void *)-1);
    check_kept(bytes + PAGE);
    end();
}

static void the_pages_of_a_file_are_not_kept(int sharing) {
    begin();
    int file = memfd_create("pages", 0);
    CHECK(ftruncate(file, SIZE) == 0);
    unsigned char *bytes = map(NULL, SIZE, sharing, file);
    check_not_kept(bytes);
    CHECK(ftruncate(file, 0) == 0 && ftruncate(file, SIZE) == 0);
    check_not_kept(bytes);
    end();
}

static void the_programs_own_userfaultfd_is_left_alone(void) {
    begin();
    unsigned char *bytes = fresh(NULL, SIZE);
    int own = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    struct uffdio_register wanted = {{(uintptr_t)bytes, SIZE}, UFFDIO_REGISTER_MODE_WP, 0};
    CHECK(ioctl(own, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
    CHECK(ioctl(own, UFFDIO_REGISTER, &wanted) == 0);
    check_not_kept(bytes);
    discard_one_page(bytes);
    check_not_kept(bytes);
    end();
    tagwire_worker_destroy(worker);
    worker = NULL;
    CHECK(ioctl(own, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){wanted.range, 0}) == 0);
}

static void a_watched_mapping_behaves_as_any(void) {
    begin();
    unsigned char *bytes = fresh(NULL, 4 * SIZE);
    check_kept(bytes + SIZE);
    check_kept(bytes + 2 * SIZE + 1);
    /* The kernel and the program each touch a page that is missing. */
    discard_one_page(bytes + SIZE);
    CHECK(read(open("/dev/zero", O_RDONLY), bytes + 2 * SIZE - PAGE, PAGE) == PAGE && !bytes[0]);
    /* This fails for a mapping that has been split. */
    CHECK((bytes = mremap(bytes, 4 * SIZE, 64 * SIZE, MREMAP_MAYMOVE)) != MAP_FAILED);
    check_kept(bytes + 63 * SIZE);
    end();
}

/* Makes the monitor's thread late, before or after it reads an event. */
static _Atomic enum { PROMPT, BEFORE, AFTER } lateness;

ssize_t read(int file, void *into, size_t length) {
    char name[16];
    bool is_late = lateness && !prctl(PR_GET_NAME, name) && !strcmp(name, "tagwire-monitor");
    if (is_late && lateness == BEFORE) usleep(500000);
    ssize_t got = syscall(SYS_read, file, into, length);
    if (is_late && lateness == AFTER) usleep(500000);
    return got;
}

static void an_event_that_is_read_and_not_yet_reported_counts(void) {
    begin();
    unsigned char *bytes = fresh(NULL, SIZE);
    check_kept(bytes);
    lateness = AFTER;
    discard_one_page(bytes);
    CHECK(exchange(bytes) > 0);
    end();
}

/* The other thread's call has put watched pages in the buffer's place, and has not returned. */
static void *move_the_second_over_the_first(void *both) {
    move(((void **)both)[1], ((void **)both)[0], 0);
    return NULL;
}

static void an_event_that_is_not_yet_read_counts(void) {
    pthread_t thread;
    begin();
    unsigned char *both[] = {fresh(NULL, SIZE), fresh(NULL, SIZE)};
    check_kept(both[0]);
    check_kept(both[1]);
    lateness = BEFORE;
    CHECK(pthread_create(&thread, NULL, move_the_second_over_the_first, both) == 0);
    for (unsigned char resident; mincore(both[1], PAGE, &resident) == 0;) usleep(1000);
    CHECK(exchange(both[0]) > 0);
    lateness = PROMPT;
    CHECK(pthread_join(thread, NULL) == 0);
    end();
}

static int entries(const char *folder) {
    struct dirent **names;
    return scandir(folder, &names, NULL, NULL);
}

/* A raw fork runs no handler, so the child keeps every descriptor. */
static void nothing_outlasts_the_worker_not_even_with_a_child(void) {
    int threads = entries("/proc/self/task"), descriptors = entries("/proc/self/fd");
    begin();
    unsigned char *bytes = fresh(NULL, SIZE);
    check_kept(bytes);
    pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        unmap_and_map(bytes);
        _exit(sleep(60));
    }
    CHECK(exchange(bytes) == 0);
    end();
    tagwire_worker_destroy(worker);
    worker = NULL;
    alarm(30);
    unmap_and_map(bytes);
    CHECK(kill(child, SIGKILL) == 0 && WIFSIGNALED(wait_status(child, 0)));
    CHECK(entries("/proc/self/task") == threads && entries("/proc/self/fd") == descriptors);
}

static void a_region_is_kept_until_it_is_destroyed(void) {
    tagwire_region region;
    begin();
    unsigned char *bytes = fresh(NULL, SIZE);
    OK(tagwire_region_register(worker, bytes, SIZE, TAGWIRE_RIGHT_READ, &region));
    check_kept(bytes);
    long live = spy.live_registrations;
    OK(tagwire_region_destroy(worker, region));
    CHECK(spy.live_registrations == live - 1);
    unmap_and_map(bytes);
    check_not_kept(bytes);
    end();
}

int main(int count, char **arguments) {
    RUN_ON_VERBS(each_change_ends_a_registration(with_ucx_loaded_late));
    RUN_ON_VERBS((forbid_call(SYS_userfaultfd), each_change_ends_a_registration(check_not_kept)));
    if (is_short(count, arguments)) return failures != 0;
    RUN_ON_VERBS(each_change_ends_a_registration(check_kept));
    RUN_ON_VERBS((set("TAGWIRE_USERFAULTFD", "off"), a_region_is_kept_until_it_is_destroyed()));
    RUN_ON_VERBS(watching_again_revives_nothing());
    RUN_ON_VERBS(the_heap_may_shrink_and_grow());
    RUN_ON_VERBS(the_pages_of_a_file_are_not_kept(MAP_SHARED));
    RUN_ON_VERBS(the_pages_of_a_file_are_not_kept(MAP_PRIVATE));
    RUN_ON_VERBS(the_programs_own_userfaultfd_is_left_alone());
    RUN_ON_VERBS(a_watched_mapping_behaves_as_any());
    RUN_ON_VERBS(an_event_that_is_read_and_not_yet_reported_counts());
    RUN_ON_VERBS(an_event_that_is_not_yet_read_counts());
    RUN_ON_VERBS(nothing_outlasts_the_worker_not_even_with_a_child());
    return failures != 0;
}
