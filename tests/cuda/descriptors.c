/* Memory from a pool or cuMemCreate that local peers map by descriptor. */
#include "support.h"

#include <dirent.h>

#define SEVERAL_GRANULES (5 * MIB)

static long imported(void) { return standin ? standin->imported_bytes : 0; }

static long count_descriptors(void) {
    long count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

/* Operations on such memory wait for the default streams until the context is synchronous. */
static void warm_up(enum kind kind) {
    pair();
    for (int i = 0; i < 3; i++) pass(kind, 1, SHORT);
}

static void shareable_memory_is_copied_directly(enum kind kind, bool is_direct) {
    warm_up(kind);
    /* Each buffer takes the addresses of the one before. */
    for (uint64_t tag = 0; tag < 3; tag++) pass(kind, tag, SEVERAL_GRANULES);
    long each = is_direct && standin ? SEVERAL_GRANULES : 0;
    CHECK_COUNT(imported(), ==, first ? 0 : 3 * each);
    struct window window = open_window(kind, SEVERAL_GRANULES);
    put_then_get(window, kind, 4, SEVERAL_GRANULES);
    put_then_get(window, kind, 5, SEVERAL_GRANULES);
    close_window(window);
    CHECK_COUNT(imported(), ==, first ? 2 * each : 5 * each);
    exercise(first ? kind : DEVICE);
}

static void a_granule_that_is_mapped_anew_is_not_the_old_one(void) {
    enum { GRANULE = 2 * MIB };
    warm_up(SHARED_MAPPED);
    struct buffer it = filled(SHARED_MAPPED, first, SEVERAL_GRANULES);
    pass_bytes(it.start, 1, it.length);
    if (first) {
        struct cuda_physical_properties where = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                                 CU_MEM_LOCATION_TYPE_DEVICE,
                                                 0,
                                                 {0}};
        struct cuda_access access = {CU_MEM_LOCATION_TYPE_DEVICE, 0,
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        unsigned char *second = it.start - GUARD + GRANULE;
        uint64_t physical;
        CU(cu.MemUnmap(second, GRANULE));
        CU(cu.MemCreate(&physical, GRANULE, &where, 0));
        CU(cu.MemMap(second, GRANULE, 0, physical, 0));
        CU(cu.MemSetAccess(second, GRANULE, &access, 1));
        cuda_copy(it.start, pattern(2, it.length), it.length);
    }
    pass_bytes(it.start, 2, it.length);
    check_buffer(it, 2);
}

static void descriptors_are_few_and_end_with_their_sends(enum kind kind) {
    enum { SENDS = 80, LENGTH = 128 * KIB, MOST = 64 };
    struct buffer buffers[SENDS];
    struct transfer transfers[SENDS] = {0};
    warm_up(kind);
    pass(kind, 1, LONG);
    for (int i = 0; i < SENDS; i++)
        buffers[i] = first ? filled(kind, i, LENGTH) : zeroed(DEVICE, LENGTH);
    long before = count_descriptors();
    for (int i = 0; first && i < SENDS; i++)
        transfers[i].started = tagwire_send(worker, peer.endpoint, KEY(i), buffers[i].start, LENGTH,
                                            &transfers[i].request);
    barrier();
    if (first && standin) CHECK_COUNT(count_descriptors() - before, ==, MOST);
    barrier();
    for (int i = 0; i < SENDS; i++) {
        OK(first ? outcome(&transfers[i]) : receive_into(buffers[i].start, i, LENGTH));
        check_buffer(buffers[i], i);
    }
    if (first) CHECK_COUNT(count_descriptors(), <=, before);
}

static void transfers_from_one_allocation_share_its_import(void) {
    enum { PARTS = 6, PART = 256 * KIB };
    struct transfer transfers[PARTS] = {0};
    warm_up(SHARED_POOLED);
    struct buffer it =
        first ? filled(SHARED_POOLED, 1, PARTS * PART) : zeroed(DEVICE, PARTS * PART);
    for (int i = 0; i < PARTS; i++)
        transfers[i].started =
            first ? tagwire_send(worker, peer.endpoint, KEY(i), it.start + i * PART, PART,
                                 &transfers[i].request)
                  : tagwire_receive(worker, FROM(peer.endpoint, i), it.start + i * PART, PART,
                                    &transfers[i].request);
    for (int i = 0; i < PARTS; i++) OK(outcome(&transfers[i]));
    check_buffer(it, 1);
    discard(it);
    CHECK_COUNT(imported(), ==, standin && !first ? PARTS * PART : 0);
}

static void a_refused_descriptor_falls_back_to_staging(enum kind kind, int refusal) {
    warm_up(kind);
    standin->refuse_ipc = refusal;
    exercise(kind);
    CHECK_COUNT(imported(), ==, 0);
}

void descriptor_cases(void) {
    CASE(DEFAULT, POOLS, shareable_memory_is_copied_directly(SHARED_POOLED, true));
    CASE(DEFAULT, VIRTUAL_MEMORY, shareable_memory_is_copied_directly(SHARED_MAPPED, true));
    CASE(SHM_ONLY, VIRTUAL_MEMORY, shareable_memory_is_copied_directly(SHARED_MAPPED, false));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_granule_that_is_mapped_anew_is_not_the_old_one());
    CASE(DEFAULT, POOLS, transfers_from_one_allocation_share_its_import());
    CASE(DEFAULT, POOLS, descriptors_are_few_and_end_with_their_sends(SHARED_POOLED));
    CASE(DEFAULT, STANDIN, a_refused_descriptor_falls_back_to_staging(SHARED_POOLED, REFUSE_OPEN));
    CASE(DEFAULT, STANDIN, a_refused_descriptor_falls_back_to_staging(SHARED_MAPPED, REFUSE_OPEN));
    CASE(DEFAULT, STANDIN,
         a_refused_descriptor_falls_back_to_staging(SHARED_MAPPED, REFUSE_EXPORT));
}
