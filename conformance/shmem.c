/* Puts, gets, atomics, locks and barriers of OpenSHMEM, on the heap and on static data. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (printf("line %d: not true: %s\n", __LINE__, #condition), exit(1)))

enum { LONGEST = 1 << 18, ROUNDS = 500 };

static int me, count, next, previous;
static long static_words[LONGEST], own[LONGEST];

static long word_of(int pe, size_t length, size_t at) { return (pe + 1) * 1000003L + length + at; }

static void puts_and_gets(long *words) {
    for (size_t length = 1; length <= LONGEST; length *= 8) {
        for (size_t at = 0; at < length; at++) own[at] = word_of(me, length, at);
        shmem_long_put(words, own, length, next);
        shmem_barrier_all();
        for (size_t at = 0; at < length; at++) CHECK(words[at] == word_of(previous, length, at));
        shmem_long_get_nbi(own, words, length, previous);
        shmem_quiet();
        for (size_t at = 0; at < length; at++)
            CHECK(own[at] == word_of((previous + count - 1) % count, length, at));
        shmem_barrier_all();
    }
}

static void a_fence_orders_data_and_flag(long *words) {
    words[0] = 0;
    shmem_barrier_all();
    for (size_t at = 0; at < LONGEST; at++) own[at] = me + at;
    shmem_long_put_nbi(words + 1, own + 1, LONGEST - 1, next);
    shmem_fence();
    shmem_long_p(words, 1, next);
    shmem_long_wait_until(words, SHMEM_CMP_EQ, 1);
    CHECK(words[LONGEST - 1] == previous + LONGEST - 1);
    shmem_barrier_all();
}

static void atomics(long *words) {
    int *narrow = (int *)&words[4];
    for (int at = 0; at < 5; at++) words[at] = 0;
    shmem_barrier_all();
    long last = -1;
    for (int round = 0; round < ROUNDS; round++) {
        long ticket = shmem_long_atomic_fetch_add(&words[0], 1, 0), seen = 0, found;
        CHECK(ticket > last);
        last = ticket;
        shmem_long_atomic_add(&words[1], 3, 0);
        shmem_int_atomic_inc(narrow, 0);
        while ((found = shmem_long_atomic_compare_swap(&words[2], seen, seen + 2, 0)) != seen)
            seen = found;
    }
    CHECK(shmem_long_atomic_swap(&words[3], me + 7, next) == 0);
    shmem_barrier_all();
    CHECK(words[3] == previous + 7 && shmem_int_atomic_fetch(narrow, 0) == count * ROUNDS);
    CHECK(me != 0 || (words[0] == count * ROUNDS && words[1] == 3 * words[0]));
    CHECK(me != 0 || words[2] == 2 * words[0]);
    shmem_barrier_all();
}

static void a_lock_guards_a_counter(void) {
    static long lock, counter;
    for (int round = 0; round < 20; round++) {
        shmem_set_lock(&lock);
        shmem_long_p(&counter, shmem_long_g(&counter, 0) + 1, 0);
        shmem_quiet();
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&counter, 0) == 20 * count);
}

/* A context has a worker of its own. */
static void a_context_reaches_the_same_memory(long *words) {
    shmem_ctx_t context;
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    shmem_ctx_long_p(context, words, me + 100, next);
    shmem_ctx_quiet(context);
    shmem_barrier_all();
    CHECK(words[0] == previous + 100 && shmem_ctx_long_g(context, words, me) == words[0]);
    shmem_ctx_destroy(context);
    shmem_barrier_all();
}

int main(void) {
    shmem_init();
    me = shmem_my_pe(), count = shmem_n_pes();
    next = (me + 1) % count, previous = (me + count - 1) % count;
    long *places[] = {shmem_malloc(sizeof static_words), static_words};
    for (int place = 0; place < 2; place++) {
        puts_and_gets(places[place]);
        a_fence_orders_data_and_flag(places[place]);
        atomics(places[place]);
        a_context_reaches_the_same_memory(places[place]);
    }
    a_lock_guards_a_counter();
    shmem_free(places[0]);
    shmem_finalize();
    if (me == 0) puts("all is well");
    return 0;
}
