/* A mistake in a one-sided call gets an error that names it, and changes nothing. */
#include "rma.h"

#define INVALID(call, explanation) REFUSED(call, TAGWIRE_ERROR_INVALID_ARGUMENT, explanation)

enum { ALL = TAGWIRE_RIGHT_ALL, ADD = TAGWIRE_OP_ADD, WORD = TAGWIRE_TYPE_UINT64 };
static char bytes[TAGWIRE_LONGEST_REGION_KEY] = "not zeros";

static void regions_and_keys(void) {
    tagwire_endpoint self = alone();
    tagwire_region region;
    tagwire_remote remote;
    uint64_t length, needed;
    void *start;
    INVALID(tagwire_region_destroy(worker, 1), "region");
    INVALID(tagwire_region_register(NULL, bytes, 8, ALL, &region), "`worker` is null");
    INVALID(tagwire_region_register(worker, NULL, 8, ALL, &region), "null");
    INVALID(tagwire_region_register(worker, bytes, UINT64_MAX, ALL, &region), "longer");
    INVALID(tagwire_region_register(worker, bytes, 8, 0, &region), "`rights`");
    INVALID(tagwire_region_register(worker, bytes, 8, 8, &region), "`rights`");
    INVALID(tagwire_region_register(worker, bytes, 8, ALL, NULL), "`region` is null");
    INVALID(tagwire_region_allocate(NULL, 8, ALL, &start, &region), "`worker` is null");
    INVALID(tagwire_region_allocate(worker, 8, ALL, NULL, &region), "`start` is null");
    INVALID(tagwire_region_allocate(worker, 8, ALL, &start, NULL), "`region` is null");
    INVALID(tagwire_region_allocate(worker, UINT64_MAX, ALL, &start, &region), "longer");
    INVALID(tagwire_region_create_sparse(worker, 0, &region), "`rights`");
    INVALID(tagwire_region_create_sparse(worker, ALL, NULL), "`region` is null");
    OK(tagwire_region_register(worker, NULL, 0, ALL, &region));

    INVALID(tagwire_region_key(worker, 0, ALL, bytes, sizeof bytes, &length), "`region` is zero");
    INVALID(tagwire_region_key(worker, region, 0, bytes, sizeof bytes, &length), "`rights`");
    INVALID(tagwire_region_key(worker, region, ALL, NULL, sizeof bytes, &length), "`key` is null");
    INVALID(tagwire_region_key(worker, region, ALL, bytes, sizeof bytes, NULL), "`length` is null");
    EXPECT(tagwire_region_key(worker, region, ALL, NULL, 0, &needed), TAGWIRE_ERROR_TRUNCATED);
    EXPECT(tagwire_region_key(worker, region, ALL, bytes, needed - 1, &length),
           TAGWIRE_ERROR_TRUNCATED);
    CHECK(!strcmp(bytes, "not zeros"));
    INVALID(tagwire_remote_open(worker, self, bytes, sizeof bytes, &remote), "not the key");
    OK(tagwire_region_key(worker, region, ALL, bytes, needed, &length));

    INVALID(tagwire_remote_open(NULL, self, bytes, length, &remote), "`worker` is null");
    INVALID(tagwire_remote_open(worker, 0, bytes, length, &remote), "`endpoint` is zero");
    INVALID(tagwire_remote_open(worker, self + 99, bytes, length, &remote), "endpoint");
    INVALID(tagwire_remote_open(worker, self, NULL, length, &remote), "`key` is null");
    INVALID(tagwire_remote_open(worker, self, bytes, length - 1, &remote), "damaged");
    INVALID(tagwire_remote_open(worker, self, bytes, length, NULL), "`remote` is null");
    OK(tagwire_remote_open(worker, self, bytes, length, &remote));
    OK(tagwire_remote_query(worker, remote, NULL, NULL, NULL));
    INVALID(tagwire_remote_pointer(worker, remote, 0, NULL), "`pointer` is null");
    OK(tagwire_put(worker, remote, 0, NULL, 0, NULL));
    OK(tagwire_remote_close(worker, remote));
    OK(tagwire_region_destroy(worker, region));

    /* Their places are taken again. */
    open_region(worker, expose(8).region);
    INVALID(tagwire_region_destroy(worker, region), "destroyed");
    INVALID(tagwire_region_key(worker, region, ALL, bytes, sizeof bytes, &length), "destroyed");
    INVALID(tagwire_remote_close(worker, remote), "closed");
    INVALID(tagwire_remote_query(worker, remote, NULL, NULL, NULL), "closed");
    INVALID(tagwire_remote_pointer(worker, remote, 0, &start), "closed");
    INVALID(tagwire_put(worker, remote, 0, bytes, 1, NULL), "closed");
    REFUSED(tagwire_remote_open(worker, self, bytes, length, &remote), TAGWIRE_ERROR_STALE_KEY,
            "stale");
}

/* Once with a remote that is new, and once with one that the shortcuts may take. */
static void bad_accesses(tagwire_remote remote) {
    tagwire_location *at = AT(.remote = remote);
    tagwire_data *data = DATA(.start = bytes, .length = 8);
    INVALID(tagwire_put(NULL, remote, 0, bytes, 8, NULL), "`worker` is null");
    INVALID(tagwire_put(worker, 0, 0, bytes, 8, NULL), "`remote` is zero");
    INVALID(tagwire_put(worker, UINT64_MAX, 0, bytes, 8, NULL), "not one of this worker's");
    INVALID(tagwire_put(worker, remote, 0, NULL, 8, NULL), "null");
    INVALID(tagwire_get(NULL, remote, 0, bytes, 8, NULL), "`worker` is null");
    INVALID(tagwire_get(worker, remote, 0, NULL, 8, &request), "null");
    INVALID(tagwire_get(worker, remote, 0, bytes, UINT64_MAX, &request), "longer");
    REFUSED(tagwire_put(worker, remote, 57, bytes, 8, NULL), TAGWIRE_ERROR_OUT_OF_BOUNDS,
            "57 to 65");
    REFUSED(tagwire_get(worker, remote, -4, bytes, 8, NULL), TAGWIRE_ERROR_OUT_OF_BOUNDS, "has 64");

    INVALID(tagwire_put_data(worker, NULL, data, NULL, NULL), "`location` is null");
    INVALID(tagwire_put_data(worker, at, NULL, NULL, NULL), "`data` is null");
    INVALID(tagwire_put_data(worker, at, data, &(tagwire_signal){0}, NULL), "`signal.size`");
    INVALID(tagwire_put_data(worker, at, data, COUNT_UP(0, 8), NULL), "`remote` is zero");
    INVALID(tagwire_put_data(worker, at, data,
                             &(tagwire_signal){sizeof(tagwire_signal), remote, 8, 1ull << 32, 1},
                             NULL),
            "unknown");
    INVALID(tagwire_get_data(worker, &(tagwire_location){0}, data, NULL), "`location.size`");
    INVALID(tagwire_get_data(worker, at, DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS), NULL), "unpack");
    INVALID(tagwire_get_data(worker, AT(.remote = remote, .layout = TAGWIRE_LAYOUT_CALLBACKS), data,
                             NULL),
            "`location.layout`");
    for (uint64_t layout = TAGWIRE_LAYOUT_IOVEC; layout <= TAGWIRE_LAYOUT_STRIDED; layout++)
        INVALID(tagwire_get_data(worker, AT(.remote = remote, .layout = layout, .count = 1), data,
                                 NULL),
                "is null");

    INVALID(tagwire_atomic(NULL, remote, 0, ADD, WORD, bytes, NULL, NULL, NULL),
            "`worker` is null");
    INVALID(tagwire_atomic(worker, remote, 0, 13, WORD, bytes, NULL, NULL, NULL), "unknown");
    INVALID(tagwire_atomic(worker, remote, 0, ADD, 18, bytes, NULL, NULL, NULL), "unknown");
    INVALID(tagwire_atomic(worker, remote, 0, ADD, 10, bytes, NULL, NULL, NULL), "compound");
    INVALID(tagwire_atomic(worker, remote, 0, ADD, WORD, NULL, NULL, NULL, NULL), "`operand`");
    INVALID(
        tagwire_atomic(worker, remote, 0, TAGWIRE_OP_COMPARE_SWAP, WORD, bytes, NULL, NULL, NULL),
        "`expected`");
    INVALID(tagwire_atomic(worker, remote, 0, TAGWIRE_OP_OR, TAGWIRE_TYPE_FLOAT32, bytes, NULL,
                           NULL, NULL),
            "integers");
    EXPECT(tagwire_atomic(worker, remote, 64, ADD, WORD, bytes, NULL, NULL, NULL),
           TAGWIRE_ERROR_OUT_OF_BOUNDS);
    INVALID(tagwire_accumulate(worker, NULL, ADD, WORD, data, NULL, NULL), "`location` is null");
    INVALID(tagwire_accumulate(worker, at, ADD, WORD, NULL, data, NULL), "missing");
    INVALID(tagwire_accumulate(worker, at, ADD, WORD, data, DATA(), NULL), "differ");
    INVALID(tagwire_accumulate(worker, at, TAGWIRE_OP_READ, WORD, NULL, NULL, NULL), "results");
}

static void accesses(void) {
    alone();
    tagwire_worker *origin = worker, *owner = worker = new_worker("owner");
    struct exposed it = expose(64);
    worker = origin;
    tagwire_remote remote = open_region(owner, it.region);
    for (int round = 0; round < 2; round++) {
        bad_accesses(remote);
        CHECK(fetch_and_add(remote, 0, 0) == 0);
    }
    CHECK(is_blank(it.bytes, 64));
    tagwire_worker_destroy(owner);
}

static void fences_and_flushes(void) {
    tagwire_endpoint self = alone();
    INVALID(tagwire_worker_fence(NULL), "`worker` is null");
    INVALID(tagwire_endpoint_fence(worker, 0), "`endpoint` is zero");
    INVALID(tagwire_endpoint_fence(worker, self + 99), "endpoint");
    INVALID(tagwire_worker_flush(NULL, 0, &request), "`worker` is null");
    INVALID(tagwire_worker_flush(worker, 0, NULL), "`request` is null");
    INVALID(tagwire_worker_flush(worker, 2, &request), "unknown bits: 0x2");
    INVALID(tagwire_endpoint_flush(worker, 0, 0, &request), "`endpoint` is zero");
    INVALID(tagwire_endpoint_flush(worker, self + 99, 0, &request), "endpoint");
    OK(tagwire_endpoint_fence(worker, self));
    OK(tagwire_endpoint_flush(worker, self, 0, &request));
}

int main(void) {
    RUN_ON(SHM, REGISTERED, regions_and_keys());
    RUN_ON(SHM, ALLOCATED, accesses());
    RUN_ON(TCP, REGISTERED, accesses());
    RUN_ON(SHM, REGISTERED, fences_and_flushes());
    return failures;
}
