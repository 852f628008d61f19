/* Accesses to windows, which count alike whether the window is mapped or not, and their epochs. */
#include "groups.h"
#include "wrap.h"

/* `layer` is ONE_SIDED for data that goes to the target, and FETCHED for data that comes from it.
 */
static void count_access(const span_t *span, layer_t layer, int64_t count, word type, int target,
                         word window) {
    group_t *group = find_group(window, true);
    if (!has_rank(group, target)) return;
    uint64_t bytes = bytes_of(count, type);
    add_to(&group->use, bytes);
    count_size(span, ONE_SIDED, bytes);
    count_traffic(group->members[target], layer, bytes);
}

#define ACCESS(layer, count, type, target, window) \
    (count_access(span, layer, count_of(span, count), type, target, window))

WRAP_WIDE(Put, 8, (), ACCESS(ONE_SIDED, a2, a3, a4, a8))
WRAP_WIDE(Rput, 9, (), ACCESS(ONE_SIDED, a2, a3, a4, a8))
WRAP_WIDE(Accumulate, 9, (), ACCESS(ONE_SIDED, a2, a3, a4, a9))
WRAP_WIDE(Raccumulate, 10, (), ACCESS(ONE_SIDED, a2, a3, a4, a9))
WRAP_WIDE(Get, 8, (), ACCESS(FETCHED, a2, a3, a4, a8))
WRAP_WIDE(Rget, 9, (), ACCESS(FETCHED, a2, a3, a4, a8))
/* An update that fetches counts once, by its result. */
WRAP_WIDE(Get_accumulate, 12, (), ACCESS(FETCHED, a5, a6, a7, a12))
WRAP_WIDE(Rget_accumulate, 13, (), ACCESS(FETCHED, a5, a6, a7, a12))
WRAP(Fetch_and_op, 7, (), ACCESS(FETCHED, 1, a3, a4, a7))
WRAP(Compare_and_swap, 7, (), ACCESS(FETCHED, 1, a4, a5, a7))

TIME(Win_lock, 4)
TIME(Win_unlock, 2)
TIME(Win_lock_all, 2)
TIME(Win_unlock_all, 1)
TIME(Win_flush, 2)
TIME(Win_flush_local, 2)
TIME(Win_flush_all, 1)
TIME(Win_flush_local_all, 1)
TIME(Win_sync, 1)
TIME(Win_post, 3)
TIME(Win_start, 3)
TIME(Win_complete, 1)
TIME(Win_wait, 1)
TIME(Win_test, 2)
/* The report takes this call as the sign of loads and stores that it cannot see. */
TIME_WIDE(Win_shared_query, 5)
