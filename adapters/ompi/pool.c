/* Each thread has a pool of requests, so that taking one needs no atomic operation. A request
 * always goes back to the pool that it came from.
 *
 * The pools are not thread-local variables. The quick kind needs room in the static TLS block,
 * which other libraries may have used up when this file is loaded, and the other kind costs a call.
 * So a thread finds its pool by a pthread key, and notes it in a table for the next time. */
#include "request.h"

struct pml_pool {
    /* pml_thread() of the only thread that uses `first`, or null. */
    _Alignas(64) void *thread;
    pml_request_t *first;
    pml_pool_t *next;
    /* What other threads have released. */
    _Alignas(64) pml_request_t *returned;
};

enum { HINTS = 256 };

/* It is empty and has no thread, heads the list, and saves the hints a check for null. */
static pml_pool_t no_pool;
static pml_pool_t *hints[HINTS];
static pthread_key_t key;
/* Guards the list, and the choice of a thread for a pool. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Threads lie a stack and a guard page apart, so their page numbers differ in the low bits. */
static inline pml_pool_t **own_hint(void) {
    return &hints[((uintptr_t)pml_thread() >> 12) % HINTS];
}

static inline bool is_own(const pml_pool_t *pool) {
    return __atomic_load_n(&pool->thread, __ATOMIC_RELAXED) == pml_thread();
}

/* A thread that ends leaves its pool to the next. */
static void leave(void *pool) {
    pthread_mutex_lock(&lock);
    __atomic_store_n(&((pml_pool_t *)pool)->thread, NULL, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
}

static __attribute__((cold, noinline)) pml_pool_t *claim(void) {
    pthread_mutex_lock(&lock);
    pml_pool_t *pool = no_pool.next;
    while (pool && pool->thread) pool = pool->next;
    if (!pool && (pool = aligned_alloc(_Alignof(pml_pool_t), sizeof *pool))) {
        *pool = (pml_pool_t){.next = no_pool.next};
        no_pool.next = pool;
    }
    if (pool && pthread_setspecific(key, pool)) pool = NULL;
    if (pool) __atomic_store_n(&pool->thread, pml_thread(), __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
    return pool;
}

static inline pml_request_t *pop(pml_pool_t *pool) {
    pml_request_t *request = pool->first;
    if (OPAL_LIKELY(request)) pool->first = request->next_pooled;
    return request;
}

static pml_request_t *pop_or_refill(pml_pool_t *pool) {
    /* Pairs with the release in give_back. */
    if (!pool->first) pool->first = __atomic_exchange_n(&pool->returned, NULL, __ATOMIC_ACQUIRE);
    return pop(pool);
}

/* Gives null unless the hint names this thread's pool. */
static inline pml_pool_t *hinted_pool(void) {
    /* Pairs with the release in pml_pool_take, which may have been another thread's. */
    pml_pool_t *pool = __atomic_load_n(own_hint(), __ATOMIC_ACQUIRE);
    return OPAL_LIKELY(is_own(pool)) ? pool : NULL;
}

inline pml_request_t *pml_pool_try_take(void) {
    pml_pool_t *pool = hinted_pool();
    return pool ? pop(pool) : NULL;
}

inline pml_request_t *pml_pool_peek(void) {
    pml_pool_t *pool = hinted_pool();
    return pool ? pool->first : NULL;
}

void pml_pool_take_peeked(pml_request_t *request) { pop(request->pool); }

__attribute__((noinline)) pml_request_t *pml_pool_take(void) {
    pml_pool_t *pool = pthread_getspecific(key);
    if (!pool && !(pool = claim())) return NULL;
    if (__atomic_load_n(own_hint(), __ATOMIC_RELAXED) != pool)
        __atomic_store_n(own_hint(), pool, __ATOMIC_RELEASE);
    pml_request_t *request = pop_or_refill(pool);
    if (!request && (request = pml_request_allocate())) request->pool = pool;
    return request;
}

static __attribute__((noinline)) void give_back(pml_request_t *request) {
    pml_request_t **returned = &request->pool->returned;
    request->next_pooled = __atomic_load_n(returned, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(returned, &request->next_pooled, request, true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED));
}

inline void pml_pool_put(pml_request_t *request) {
    pml_pool_t *pool = request->pool;
    if (OPAL_UNLIKELY(!is_own(pool))) return give_back(request);
    request->next_pooled = pool->first;
    pool->first = request;
}

int pml_pools_open(void) {
    for (int i = 0; i < HINTS; i++) hints[i] = &no_pool;
    return pthread_key_create(&key, leave) ? OMPI_ERR_OUT_OF_RESOURCE : OMPI_SUCCESS;
}

void pml_pools_close(void) {
    /* Threads that outlive this component must not run its code on their way out. */
    pthread_key_delete(key);
    for (pml_pool_t *pool; (pool = no_pool.next); free(pool)) {
        for (pml_request_t *request; (request = pop_or_refill(pool)); free(request))
            OBJ_DESTRUCT(&request->mpi);
        no_pool.next = pool->next;
    }
}
