/* Accumulates and atomics.
 *
 * Most types are Tagwire's elements. Any other is read, combined here and written back under a lock
 * of the target's. MPI promises atomicity only among updates of one type, and those all take the
 * same way. */
#include "access.h"

#include "../elements.h"

#include <limits.h>
#include <string.h>

static inline bool is_simple(int element) { return (unsigned)element < TAGWIRE_TYPE_COMPLEX64; }

/* `origin` has no type with MPI_NO_OP, and `result` none where nothing is fetched. */
typedef struct {
    pml_buffer_t origin, result;
    osc_target_t target;
    MPI_Op op;
    /* Of a compare-and-swap: what the target must hold for the update to happen. */
    const void *expected;
} update_t;

static int copy(const pml_buffer_t *from, const pml_buffer_t *to) {
    if (pml_may_be_on_device(from) || pml_may_be_on_device(to))
        return pml_copy_by_message(from, to);
    return ompi_datatype_sndrcv(from->start, from->count, from->type, (void *)to->start, to->count,
                                to->type);
}

/* Takes the lock and reads the elements: in one round trip, unless another rank has the lock. */
static int lock_and_read(osc_window_t *window, const osc_target_t *target, const pml_buffer_t *old,
                         bool *is_locked) {
    const osc_peer_t *peer = &window->peers[target->rank];
    uint64_t word = 1;
    int error = osc_try_lock(window, peer, OSC_UPDATE_LOCK, &word);
    if (!error) error = osc_transfer(window, false, old, target, NULL, &(bool){false});
    int flushed = osc_finish(window, peer->endpoint, TAGWIRE_FLUSH_LOCAL);
    if ((*is_locked = !word) || error || flushed) return error ? error : flushed;
    *is_locked = !(error = osc_acquire(window, peer, OSC_UPDATE_LOCK, OSC_EXCLUSIVE));
    if (!error) error = osc_transfer(window, false, old, target, NULL, &(bool){false});
    return error ? error : osc_finish(window, peer->endpoint, TAGWIRE_FLUSH_LOCAL);
}

/* `old` has the target's elements, and `given` is room for as many. */
static int combine(osc_window_t *window, const update_t *update, pml_buffer_t old,
                   pml_buffer_t given) {
    /* The origin's data may be shorter than the target's. */
    size_t length =
        update->origin.type ? pml_length_of(update->origin.type, update->origin.count) : 0;
    int error = MPI_SUCCESS;
    if (update->expected) {
        error = copy(&(pml_buffer_t){update->expected, 1, given.type}, &given);
        if (!error && memcmp(old.start, given.start, length)) length = 0;
    }
    if (!error && update->result.type) error = copy(&old, &update->result);
    if (error || !length || (error = copy(&update->origin, &given))) return error;
    old.count = given.count = length / given.type->super.size;
    /* MPI_Reduce_local would go through MPI_COMM_SELF, which a program with only sessions lacks. */
    const mca_coll_base_comm_coll_t *coll = window->comm->c_coll;
    if (update->op != MPI_REPLACE)
        error = coll->coll_reduce_local(given.start, (void *)old.start, old.count, old.type,
                                        update->op, coll->coll_reduce_local_module);
    return error ? error
                 : osc_transfer(window, true, update->op == MPI_REPLACE ? &given : &old,
                                &update->target, NULL, &(bool){false});
}

static int update_under_lock(osc_window_t *window, const update_t *update, ompi_datatype_t *basic) {
    const osc_peer_t *peer = &window->peers[update->target.rank];
    size_t count = pml_length_of(update->target.type, update->target.count) / basic->super.size;
    size_t bytes = count * (basic->super.ub - basic->super.lb);
    if (count > INT_MAX) return MPI_ERR_COUNT;
    char *room = malloc(2 * bytes);
    if (!room) return MPI_ERR_NO_MEM;
    pml_buffer_t old = {room, count, basic};
    bool is_locked;
    int error = lock_and_read(window, &update->target, &old, &is_locked);
    if (!error) error = combine(window, update, old, (pml_buffer_t){room + bytes, count, basic});
    int given =
        is_locked ? osc_give_back(window, peer, OSC_UPDATE_LOCK, OSC_EXCLUSIVE, TAGWIRE_FLUSH_LOCAL)
                  : MPI_SUCCESS;
    free(room);
    return error ? error : given;
}

static int start_update(osc_window_t *window, update_t update, tagwire_request *native,
                        bool *is_pending) {
    if (update.op == MPI_NO_OP) update.origin.type = NULL;
    size_t whole = pml_length_of(update.target.type, update.target.count);
    size_t length =
        update.origin.type ? pml_length_of(update.origin.type, update.origin.count) : whole;
    if (OPAL_UNLIKELY(length < whole && update.result.type)) {
        /* The elements past the origin's last are only read. The update then fetches the rest anew.
         */
        update_t read = update;
        read.op = MPI_NO_OP;
        int error = start_update(window, read, NULL, &(bool){false});
        if (error || (error = osc_finish(window, 0, TAGWIRE_FLUSH_LOCAL))) return error;
    }
    pml_layout_t operands = {0}, results = {0}, there = {0};
    tagwire_location location;
    int error = osc_locate(&location, &there, window, &update.target, length);
    ompi_datatype_t *basic = ompi_datatype_get_single_predefined_type_from_args(update.target.type);
    int element = pml_element_of(basic), op = pml_operator_of(update.op);
    if (!error && length && (element == PML_NONE || op == PML_NONE)) {
        /* Open MPI lets MPI_REPLACE and MPI_NO_OP have mixed types. */
        error = update_under_lock(window, &update, basic ? basic : MPI_PACKED);
    } else if (!error && length) {
        if (update.origin.type) error = osc_describe(&operands, &update.origin, length, true);
        if (update.result.type && !error)
            error = osc_describe(&results, &update.result, length, false);
        if (!error) {
            tagwire_status status = tagwire_accumulate(
                window->worker, &location, op, element, update.origin.type ? &operands.data : NULL,
                update.result.type ? &results.data : NULL, native);
            *is_pending = status == TAGWIRE_PENDING;
            error = osc_error(status);
        }
    }
    error = osc_forget(window, &operands, error);
    error = osc_forget(window, &results, error);
    return osc_forget(window, &there, error);
}

/* An atomic's own arguments are host memory. Null is none. */
static inline bool any_is_on_device(const void *operand, const void *expected, const void *result) {
    return OPAL_UNLIKELY(pml.has_devices) &&
           (pml_is_on_device(operand) || (expected && pml_is_on_device(expected)) ||
            (result && pml_is_on_device(result)));
}

/* The fast path of one element. False where it does not apply. */
static inline bool update_one(ompi_win_t *win, int rank, ptrdiff_t displacement,
                              ompi_datatype_t *type, int op, const void *operand,
                              const void *expected, void *result, int *error) {
    const osc_window_t *window = osc_window(win);
    const osc_peer_t *peer = &window->peers[rank];
    int element = pml_element_of(type);
    uint64_t offset;
    if (!is_simple(element) || op == PML_NONE || !osc_is_entered(window, peer) ||
        !osc_offset(peer, displacement, 0, type->super.size, &offset) ||
        any_is_on_device(operand, expected, result))
        return false;
    *error = osc_error(tagwire_atomic(window->worker, peer->data, offset, op, element, operand,
                                      expected, result, NULL));
    return true;
}

#define UPDATE(result, result_count, result_type)    \
    ((update_t){{origin, origin_count, origin_type}, \
                {result, result_count, result_type}, \
                {rank, displacement, count, type},   \
                op,                                  \
                NULL})

int osc_accumulate(OSC_ORIGIN(const), OSC_TARGET, MPI_Op op, ompi_win_t *win) {
    int error;
    if (count == 1 && origin_count == 1 && type == origin_type &&
        update_one(win, rank, displacement, type, pml_operator_of(op), origin, NULL, NULL, &error))
        return error;
    return start_update(osc_window(win), UPDATE(NULL, 0, NULL), NULL, &(bool){false});
}

__attribute__((noinline)) int osc_get_accumulate(OSC_ORIGIN(const), OSC_RESULT, OSC_TARGET,
                                                 MPI_Op op, ompi_win_t *win) {
    return start_update(osc_window(win), UPDATE(result, result_count, result_type), NULL,
                        &(bool){false});
}

int osc_rget_accumulate(OSC_ORIGIN(const), OSC_RESULT, OSC_TARGET, MPI_Op op, ompi_win_t *win,
                        ompi_request_t **handle) {
    tagwire_request *native = osc_request_new(win);
    if (!native) return MPI_ERR_NO_MEM;
    bool is_pending = false;
    int error = start_update(osc_window(win), UPDATE(result, result_count, result_type), native,
                             &is_pending);
    return osc_request_started(native, error, is_pending, handle);
}

int osc_raccumulate(OSC_ORIGIN(const), OSC_TARGET, MPI_Op op, ompi_win_t *win,
                    ompi_request_t **handle) {
    return osc_rget_accumulate(origin, origin_count, origin_type, NULL, 0, NULL, rank, displacement,
                               count, type, op, win, handle);
}

int osc_fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                     ptrdiff_t displacement, MPI_Op op, ompi_win_t *win) {
    int error;
    if (OPAL_LIKELY(update_one(win, rank, displacement, type, pml_operator_of(op), origin, NULL,
                               result, &error)))
        return error;
    return osc_get_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op,
                              win);
}

/* Goes through copies on the host, and so has to wait for the old value. */
static int swap_on_device(const void *origin, const void *expected, void *result,
                          ompi_datatype_t *type, int rank, ptrdiff_t displacement,
                          ompi_win_t *win) {
    uint64_t values[3];
    int error = copy(&(pml_buffer_t){origin, 1, type}, &(pml_buffer_t){&values[0], 1, type});
    if (!error)
        error = copy(&(pml_buffer_t){expected, 1, type}, &(pml_buffer_t){&values[1], 1, type});
    if (!error)
        error =
            osc_compare_and_swap(&values[0], &values[1], &values[2], type, rank, displacement, win);
    osc_window_t *window = osc_window(win);
    if (!error) error = osc_finish(window, window->peers[rank].endpoint, TAGWIRE_FLUSH_LOCAL);
    return error ? error
                 : copy(&(pml_buffer_t){&values[2], 1, type}, &(pml_buffer_t){result, 1, type});
}

int osc_compare_and_swap(const void *origin, const void *expected, void *result,
                         ompi_datatype_t *type, int rank, ptrdiff_t displacement, ompi_win_t *win) {
    int error = osc_enter(osc_window(win), rank);
    if (error || update_one(win, rank, displacement, type, TAGWIRE_OP_COMPARE_SWAP, origin,
                            expected, result, &error))
        return error;
    ompi_datatype_t *basic = ompi_datatype_get_single_predefined_type_from_args(type);
    if (!basic || basic->super.size != type->super.size || type->super.true_lb) return MPI_ERR_TYPE;
    if (basic != type)
        return osc_compare_and_swap(origin, expected, result, basic, rank, displacement, win);
    if (pml_element_of(type) == PML_NONE) {
        const update_t swap = {{origin, 1, type},
                               {result, 1, type},
                               {rank, displacement, 1, type},
                               MPI_REPLACE,
                               expected};
        return start_update(osc_window(win), swap, NULL, &(bool){false});
    }
    if (!is_simple(pml_element_of(type))) return MPI_ERR_TYPE;
    return any_is_on_device(origin, expected, result)
               ? swap_on_device(origin, expected, result, type, rank, displacement, win)
               : MPI_ERR_RMA_RANGE;
}
