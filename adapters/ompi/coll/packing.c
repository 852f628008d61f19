/* Turns any call's buffers into contiguous host memory, and its operator into a reduction. Ranks
 * may differ in their datatypes and in their kinds of memory, since each packs by itself. */
#include "coll.h"

#include "ompi/mca/coll/base/coll_base_functions.h"
#include "opal/util/output.h"

#include <limits.h>

/* A side without displacements is one block. */
static int block_count(const coll_side_t *side, int ranks) {
    return !side->type ? 0 : side->displacements ? ranks : 1;
}

static pml_buffer_t block_of(const coll_side_t *side, int index) {
    if (!side->displacements) return (pml_buffer_t){side->start, side->count, side->type};
    const char *start = coll_item_at(side, side->displacements[index]);
    return (pml_buffer_t){start, side->counts[index], side->type};
}

static size_t length_of(pml_buffer_t block) { return pml_length_of(block.type, block.count); }

static bool needs_packing(pml_buffer_t block) {
    return length_of(block) &&
           (!pml_flags_give_one_run(block.type->super.flags & PML_GAPLESS, block.count) ||
            pml_may_be_on_device(&block) || pml_is_on_accelerator(&block));
}

/* Gives a side's start, or else its blocks. Where it takes a copy, that is left in `copy`. */
static int prepare(const coll_side_t *side, int ranks, bool is_input, void **start,
                   tagwire_iovec **blocks, void **copy) {
    int count = block_count(side, ranks);
    size_t total = 0;
    bool is_packed = false;
    for (int index = 0; index < count; index++) {
        total += length_of(block_of(side, index));
        is_packed = is_packed || needs_packing(block_of(side, index));
    }
    if (is_packed && !(*copy = malloc(total))) return MPI_ERR_NO_MEM;
    if (count > 0 && side->displacements && !(*blocks = malloc(count * sizeof **blocks)))
        return MPI_ERR_NO_MEM;
    char *next = *copy;
    for (int index = 0; index < count; index++) {
        pml_buffer_t block = block_of(side, index);
        void *place = is_packed ? next : pml_start_of(block.start, block.type);
        if (is_packed && is_input && length_of(block) &&
            !pml_pack_all(place, block.start, block.count, block.type))
            return MPI_ERR_TYPE;
        if (is_packed) next += length_of(block);
        if (*blocks)
            (*blocks)[index] = (tagwire_iovec){place, length_of(block)};
        else
            *start = place;
    }
    return MPI_SUCCESS;
}

/* Combines packed items of a type that has gaps. The operator gets them laid out as the type says.
 */
static bool combine_unpacked(const coll_call_t *call, const void *left, void *right, size_t count) {
    ompi_datatype_t *type = call->send.type;
    void *operand, *result;
    void *memory[2] = {pml_allocate_items(type, count, &operand),
                       pml_allocate_items(type, count, &result)};
    bool is_done = memory[0] && memory[1] &&
                   pml_convert_on_host((void *)left, operand, count, type, false) &&
                   pml_convert_on_host(right, result, count, type, false);
    if (is_done) mca_coll_base_reduce_local(operand, result, count, type, call->op, NULL);
    is_done = is_done && pml_convert_on_host(right, result, count, type, true);
    free(memory[0]);
    free(memory[1]);
    return is_done;
}

/* It is the tagwire_reduction's function for every operator and type that the library lacks. */
static void combine(void *argument, const void *left, void *right, uint64_t count) {
    coll_packed_t *packed = argument;
    ompi_datatype_t *type = packed->call.send.type;
    for (size_t done = 0, part; done < count; done += part) {
        part = count - done < INT_MAX ? count - done : INT_MAX;
        char *operands = (char *)left + pml_length_of(type, done),
             *results = (char *)right + pml_length_of(type, done);
        if ((type->super.flags & PML_GAPLESS) == PML_GAPLESS)
            mca_coll_base_reduce_local(operands - type->super.true_lb,
                                       results - type->super.true_lb, part, type, packed->call.op,
                                       NULL);
        else if (!combine_unpacked(&packed->call, operands, results, part))
            packed->has_failed = true;
    }
}

static int prepare_reduction(coll_packed_t *packed) {
    const coll_call_t *call = &packed->call;
    coll_data_t *data = &packed->data;
    data->count = coll_result_count(call);
    if (!coll_find_reduction(call, &data->reduction)) {
        int is_commutative = false;
        PMPI_Op_commutative(call->op, &is_commutative);
        data->reduction.combine = combine;
        data->reduction.argument = packed;
        data->reduction.element_size = call->send.type->super.size;
        data->reduction.flags = is_commutative ? 0 : TAGWIRE_REDUCTION_NON_COMMUTATIVE;
    }
    if (call->kind != COLL_REDUCE_SCATTER) return MPI_SUCCESS;
    if (!(data->counts = malloc(packed->ranks * sizeof *data->counts))) return MPI_ERR_NO_MEM;
    for (int rank = 0; rank < packed->ranks; rank++) data->counts[rank] = call->send.counts[rank];
    return MPI_SUCCESS;
}

int coll_pack(coll_packed_t *packed) {
    const coll_call_t *call = &packed->call;
    coll_data_t *data = &packed->data;
    *packed = (coll_packed_t){.call = *call, .ranks = packed->ranks};
    if (call->is_uneven) {
        opal_output(0,
                    "tagwire: a collective's send count and receive count give different lengths");
        return MPI_ERR_TRUNCATE;
    }
    int error = prepare(&call->send, packed->ranks, true, &data->send, &data->send_blocks,
                        &packed->packed_send);
    if (!error && call->keeps_receive)
        data->receive = data->send_blocks ? data->send_blocks[call->root].start
                                          : (char *)data->send + call->root * call->length;
    else if (!error)
        error = prepare(&call->receive, packed->ranks, false, &data->receive, &data->receive_blocks,
                        &packed->packed_receive);
    return error || call->kind < COLL_REDUCE ? error : prepare_reduction(packed);
}

int coll_unpack(coll_packed_t *packed, int error) {
    const coll_side_t *side = &packed->call.receive;
    char *next = packed->packed_receive;
    if (!error && packed->has_failed) error = MPI_ERR_NO_MEM;
    for (int index = 0; next && !error && index < block_count(side, packed->ranks); index++) {
        pml_buffer_t block = block_of(side, index);
        if (length_of(block) && !pml_unpack_all(next, &block)) error = MPI_ERR_TYPE;
        next += length_of(block);
    }
    free(packed->packed_send);
    free(packed->packed_receive);
    free(packed->data.send_blocks);
    free(packed->data.receive_blocks);
    free(packed->data.counts);
    return error;
}
