/* Puts and gets through KNEM: rights, stale cookies, and destruction in mid-copy. */
#include "support.h"
#include <pthread.h>

static tagwire_status put(tagwire_remote remote, uint64_t tag) {
    return flushed(tagwire_put(worker, remote, 0, pattern(tag, LARGE), LARGE, NULL));
}

static void get(tagwire_remote remote, uint64_t tag) {
    unsigned char *bytes = blank(LARGE);
    OK(flushed(tagwire_get(worker, remote, 0, bytes, LARGE, NULL)));
    check_pattern(bytes, tag, LARGE);
}

static tagwire_region enrol(tagwire_worker *owner, void *bytes, uint64_t rights) {
    tagwire_region region;
    OK(tagwire_region_register(owner, bytes, LARGE, rights, &region));
    return region;
}

static void needs_nothing_of_the_target(bool origin_is_filtered) {
    if (origin_is_filtered) set("TAGWIRE_TRANSPORTS", "shm,cma,knem");
    struct peer target = spawn("target", offer_and_stand_by);
    if (origin_is_filtered) forbid_cma(THIS_THREAD);
    tagwire_remote remote = take_offer(target);
    put_and_get(remote, 0, 1, 8);
    CHECK(fetch_and_add(remote, 8, 5) == 0 && fetch_and_add(remote, 8, 0) == 5);
    CHECK(device->bytes_read + device->bytes_written == 0);
    stop(target);
    put_and_get(remote, 4 * MIB - LARGE, 2, LARGE);
    resume(target);
    CHECK(device->bytes_read == LARGE && device->bytes_written == LARGE);
    dismiss(target);
}

static void other_shapes_and_signals(void) {
    alone();
    tagwire_worker *owner = new_worker("owner");
    unsigned char *bytes = blank(LARGE), *source = pattern(1, 128 * KIB);
    tagwire_remote remote = open_region(owner, enrol(owner, bytes, TAGWIRE_RIGHT_ALL));
    tagwire_data *data = DATA(.start = source, .length = 128 * KIB);
    tagwire_span spans[] = {{0, 64 * KIB}, {256 * KIB, 64 * KIB}};
    tagwire_location *apart =
        AT(.remote = remote, .layout = TAGWIRE_LAYOUT_IOVEC, .count = 2, .spans = spans);
    OK(flushed(tagwire_put_data(worker, apart, data, NULL, NULL)));
    CHECK(!memcmp(bytes + 256 * KIB, source + 64 * KIB, 64 * KIB) && !bytes[64 * KIB]);
    CHECK(device->bytes_written == 0);
    OK(flushed(
        tagwire_put_data(worker, AT(.remote = remote), data, COUNT_UP(remote, 512 * KIB), NULL)));
    CHECK(load(bytes + 512 * KIB) == 1 && device->bytes_written == 128 * KIB);
    check_pattern(bytes, 1, 128 * KIB);
    tagwire_worker_destroy(owner);
}

/* Beside the data's region, there is a readable one for the stamp. */
static void cookie_has_the_rights_of_the_key(uint64_t rights, int readable, int writable) {
    alone();
    tagwire_worker *owner = new_worker("owner");
    unsigned char *bytes = pattern(1, LARGE);
    char key[TAGWIRE_LONGEST_REGION_KEY];
    uint64_t length;
    tagwire_remote remote;
    tagwire_region region = enrol(owner, bytes, TAGWIRE_RIGHT_ALL);
    OK(tagwire_region_key(owner, region, rights, key, sizeof key, &length));
    OK(tagwire_remote_open(worker, endpoint_to(worker, owner), key, length, &remote));
    if (rights == TAGWIRE_RIGHT_READ) get(remote, 1);
    if (rights == TAGWIRE_RIGHT_ATOMIC) CHECK(fetch_and_add(remote, 0, 0) == load(bytes));
    EXPECT(put(remote, 2), writable ? TAGWIRE_OK : TAGWIRE_ERROR_FORBIDDEN);
    check_pattern(bytes, writable ? 2 : 1, LARGE);
    CHECK(device->bytes_read + device->bytes_written == (readable ? LARGE : 0));
    CHECK(knem_standin_regions(PROT_READ) == readable &&
          knem_standin_regions(PROT_WRITE) == writable);
    CHECK(knem_standin_regions(ANY) == readable + writable);
    OK(tagwire_region_destroy(owner, region));
    CHECK(knem_standin_regions(ANY) == 0);
    tagwire_worker_destroy(owner);
}

static void stale_cookie_misses_the_next_region(void) {
    alone();
    tagwire_worker *owner = new_worker("owner");
    tagwire_region first = enrol(owner, blank(LARGE), TAGWIRE_RIGHT_ALL);
    tagwire_remote stale = open_region(owner, first);
    OK(put(stale, 1));
    OK(tagwire_region_destroy(owner, first));
    unsigned char *bytes = blank(LARGE);
    OK(put(open_region(owner, enrol(owner, bytes, TAGWIRE_RIGHT_ALL)), 2));
    EXPECT(put(stale, 3), TAGWIRE_ERROR_STALE_KEY);
    check_pattern(bytes, 2, LARGE);
    CHECK(device->bytes_written == 2 * LARGE);
    tagwire_worker_destroy(owner);
}

static void put_once(struct peer target) {
    tagwire_status status = put(take_offer(target), 1);
    CHECK(status == TAGWIRE_OK || status == TAGWIRE_ERROR_PEER_LOST);
}

/* The regions go before the wait, so no new copy begins. */
static void *release_later(void *victim) {
    for (uint64_t limit = now() + PATIENCE; knem_standin_regions(ANY); usleep(100))
        CHECK(now() < limit);
    doze();
    if (victim) slay(*(struct peer *)victim);
    device->holds_copies = 0;
    return NULL;
}

enum ending { OF_REGION, OF_WORKER, OF_ORIGIN };

static void destruction_waits_for_a_copy(enum ending ending) {
    device->holds_copies = 1;
    struct peer origin = spawn("origin", put_once);
    struct exposed it = expose(LARGE);
    pthread_t thread;
    offer(origin, it.region);
    await_held_copy();
    CHECK(it.bytes[0] && !it.bytes[LARGE - 1]);
    CHECK(pthread_create(&thread, NULL, release_later, ending == OF_ORIGIN ? &origin : NULL) == 0);
    if (ending == OF_WORKER)
        end();
    else
        OK(tagwire_region_destroy(worker, it.region));
    if (ending != OF_ORIGIN) check_pattern(it.bytes, 1, LARGE);
    CHECK(pthread_join(thread, NULL) == 0 && knem_standin_regions(ANY) == 0);
    if (ending != OF_ORIGIN) join(origin);
}

static void target_dies(void) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    OK(put(remote, 1));
    orphans = 2;
    slay(target);
    EXPECT(put(remote, 2), TAGWIRE_ERROR_PEER_LOST);
}

static void refusal_falls_back(_Atomic int *control, int value) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    if (control != &device->create_errno) put_and_get(remote, 0, 1, 8);
    *control = value;
    put_and_get(remote, 3, 2, LARGE);
    CHECK(device->bytes_read + device->bytes_written == 0);
    dismiss(target);
}

/* The child's calls leave the regions alone. The pages that were pinned may no longer be the
 * owner's, so only a new region is reached directly. */
static void owner_forks(void) {
    alone();
    tagwire_worker *owner = new_worker("owner");
    unsigned char *bytes = blank(LARGE);
    tagwire_remote remote = open_region(owner, enrol(owner, bytes, TAGWIRE_RIGHT_ALL));
    OK(put(remote, 1));
    pid_t child = fork_bound();
    if (child == 0) {
        tagwire_worker_destroy(owner);
        _exit(0);
    }
    CHECK(wait_status(child, 0) == 0 && knem_standin_regions(ANY) == 2);
    OK(put(remote, 2));
    CHECK(device->bytes_written == LARGE);
    get(open_region(owner, enrol(owner, bytes, TAGWIRE_RIGHT_ALL)), 2);
    CHECK(device->bytes_read == LARGE);
    tagwire_worker_destroy(owner);
}

/* The stand-in pins nothing, so the test clears bytes as if they had gone to the old pages. */
static void owner_forks_during_a_put(void) {
    device->holds_copies = 1;
    struct peer origin = spawn("origin", put_once);
    struct exposed it = expose(LARGE);
    offer(origin, it.region);
    await_held_copy();
    pid_t child = fork_bound();
    if (child == 0) _exit(0);
    CHECK(wait_status(child, 0) == 0);
    memset(it.bytes, 0, LARGE / 4);
    device->holds_copies = 0;
    join(origin);
    check_pattern(it.bytes, 1, LARGE);
}

int main(void) {
    CASE(needs_nothing_of_the_target(false));
    CASE(needs_nothing_of_the_target(true));
    CASE(other_shapes_and_signals());
    CASE(cookie_has_the_rights_of_the_key(TAGWIRE_RIGHT_READ, 2, 0));
    CASE(cookie_has_the_rights_of_the_key(TAGWIRE_RIGHT_WRITE, 1, 1));
    CASE(cookie_has_the_rights_of_the_key(TAGWIRE_RIGHT_ATOMIC, 0, 0));
    CASE(stale_cookie_misses_the_next_region());
    CASE(destruction_waits_for_a_copy(OF_REGION));
    CASE(destruction_waits_for_a_copy(OF_WORKER));
    CASE(destruction_waits_for_a_copy(OF_ORIGIN));
    CASE(target_dies());
    CASE(refusal_falls_back(&device->create_errno, ENOMEM));
    CASE(refusal_falls_back(&device->copy_errno, EIO));
    CASE(refusal_falls_back(&device->copies_fail, 1));
    CASE(owner_forks());
    CASE(owner_forks_during_a_put());
    return failures;
}
