/* Short active messages allocate nothing, once each side has what it reuses. */
#include "support.h"

/* The C library has its allocator under these names too. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static _Thread_local long allocations;

void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    allocations++;
    return __libc_realloc(old, size);
}

int posix_memalign(void **made, size_t alignment, size_t size) {
    allocations++;
    CHECK((*made = __libc_memalign(alignment, size)));
    return 0;
}

static void *sent_header, *sent_data;

static ucs_status_t count_message(void *count, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param) {
    CHECK(!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV));
    CHECK(!memcmp(header, sent_header, header_length) && !memcmp(data, sent_data, length));
    ++*(int *)count;
    return UCS_OK;
}

static void active_messages_allocate_nothing(size_t header_length, size_t length) {
    int count = 0;
    sent_header = noise(5, header_length);
    sent_data = noise(1, length);
    set_handler(right.worker, 0, count_message, &count);
    CHECK(allocations > 0);
    for (int sent = 1; sent <= 1100; sent++) {
        if (sent == 100) allocations = 0;
        FINE(done(
            ucp_am_send_nbx(left.ep, 0, sent_header, header_length, sent_data, length, PLAIN)));
        UNTIL(count == sent);
    }
    /* A pair that has become busy gets a ring of its own, which may fall within the loop. */
    CHECK(allocations < 20);
}

int main(void) {
    CASE(active_messages_allocate_nothing(0, 8));
    CASE(active_messages_allocate_nothing(48, 0));
    CASE(active_messages_allocate_nothing(48, 256));
    return 0;
}
