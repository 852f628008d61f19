/* A window's memory and keys.
 *
 * Each rank allocates a region for its lock words. An allocated window's data follows them there,
 * and that of a created or a dynamic one is a second region. A shared window is one region of rank
 * 0's, with every rank's words and then every rank's part. */
#include "osc.h"

#include "ompi/errhandler/errcode-internal.h"
#include "ompi/mca/coll/coll.h"
#include "opal/util/output.h"

#include <string.h>

#define COLLECTIVE(window, name, ...)                                \
    (window)->comm->c_coll->coll_##name(__VA_ARGS__, (window)->comm, \
                                        (window)->comm->c_coll->coll_##name##_module)

enum { PAGE = 4096 };

static uint64_t whole_pages(uint64_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

/* Gives every rank the greatest of their errors, and of their values. */
static int agree(osc_window_t *window, int error, size_t *value) {
    int64_t both[2] = {error ? ompi_errcode_get_mpi_code(error) : 0, value ? *value : 0};
    error = COLLECTIVE(window, allreduce, MPI_IN_PLACE, both, 2, MPI_INT64_T, MPI_MAX);
    if (value) *value = both[1];
    return error ? error : (int)both[0];
}

/* What a rank tells the others of its part. */
typedef struct {
    uint64_t size, unit, is_apart;
    /* What the start of the part must be a multiple of. */
    uint64_t alignment;
    /* How far the rank has moved that start to make it so. */
    uint64_t shift;
} part_t;

static int gather_parts(osc_window_t *window, part_t *parts) {
    return COLLECTIVE(window, allgather, MPI_IN_PLACE, 0, MPI_BYTE, parts, sizeof *parts, MPI_BYTE);
}

/* Mappings are aligned to a page. A greater alignment takes spare room, in which the part can move.
 */
static uint64_t spare_room(const part_t *part) {
    return part->alignment > PAGE ? part->alignment - PAGE : 0;
}

/* Places each part in its region, and gives the end of the last. Parts that follow one another in a
 * shared window move as one, so only the first of them that is not empty keeps its alignment. */
static int lay_out(osc_window_t *window, part_t *parts, uint64_t *end) {
    bool is_shared = window->flavor == MPI_WIN_FLAVOR_SHARED, is_in_row = false;
    *end = whole_pages((uint64_t)window->ranks * OSC_CONTROL_BYTES);
    for (int rank = 0; rank < window->ranks; rank++) {
        osc_peer_t *peer = &window->peers[rank];
        part_t *part = &parts[rank];
        if (!part->size || (is_in_row && !part->is_apart)) part->alignment = 0;
        *peer = (osc_peer_t){.size = part->size, .unit = part->unit};
        if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE) peer->data_offset = PAGE;
        if (!is_shared) continue;
        is_in_row |= part->size != 0;
        peer->control_offset = (uint64_t)rank * OSC_CONTROL_BYTES;
        peer->data_offset = part->is_apart ? whole_pages(*end) : *end;
        *end = peer->data_offset + spare_room(part);
        if (*end > INT64_MAX || (*end += part->size) > INT64_MAX) return MPI_ERR_NO_MEM;
    }
    return MPI_SUCCESS;
}

/* Once each rank knows where its part is mapped, moves the parts that need it into alignment. */
static int align_parts(osc_window_t *window, part_t *parts, void **base) {
    int own = ompi_comm_rank(window->comm);
    bool any_moves = false;
    for (int rank = 0; rank < window->ranks; rank++) any_moves |= spare_room(&parts[rank]) != 0;
    if (!any_moves) return MPI_SUCCESS;
    if (spare_room(&parts[own])) parts[own].shift = -(uintptr_t)*base % parts[own].alignment;
    int error = gather_parts(window, parts);
    /* A part that is in a row closes up to the one before. */
    uint64_t gap = 0;
    for (int rank = 0; !error && rank < window->ranks; rank++) {
        const part_t *part = &parts[rank];
        if (window->flavor != MPI_WIN_FLAVOR_SHARED || part->is_apart) gap = 0;
        int64_t move = part->shift - gap;
        gap += spare_room(part) - part->shift;
        window->peers[rank].data_offset += move;
        if (rank == own && *base) *base = (char *)*base + move;
    }
    return error;
}

static int check_reach(const void *base, size_t size) {
    if (!size || !pml_is_on_accelerator(&(pml_buffer_t){.start = base})) return MPI_SUCCESS;
    opal_output(0,
                "tagwire: a window can expose host memory and CUDA's, but not this accelerator's; "
                "run with --mca osc ^tagwire");
    return MPI_ERR_BUFFER;
}

/* Shared memory takes a descriptor, and a window can do without. */
static tagwire_status allocate_control(osc_window_t *window, uint64_t length, char **start) {
    tagwire_status status = tagwire_region_allocate(window->worker, length, TAGWIRE_RIGHT_ALL,
                                                    (void **)start, &window->control);
    if (status != TAGWIRE_ERROR_RESOURCE || posix_memalign(&window->plain_memory, PAGE, length))
        return status;
    *start = memset(window->plain_memory, 0, OSC_CONTROL_BYTES);
    return tagwire_region_register(window->worker, *start, length, TAGWIRE_RIGHT_ALL,
                                   &window->control);
}

/* A window at MPI_BOTTOM has addresses for displacements. It may span the whole address space,
 * which no adapter could register, so its owner serves it as it does a dynamic one. */
static tagwire_status expose_addresses(osc_window_t *window, size_t size) {
    tagwire_status status =
        tagwire_region_create_sparse(window->worker, TAGWIRE_RIGHT_ALL, &window->data);
    return status == TAGWIRE_OK && size > PAGE
               ? tagwire_region_attach(window->worker, window->data, (void *)PAGE, size - PAGE)
               : status;
}

static int expose(osc_window_t *window, void **base, size_t size) {
    bool is_allocated = window->flavor == MPI_WIN_FLAVOR_ALLOCATE;
    int error = window->flavor == MPI_WIN_FLAVOR_CREATE ? check_reach(*base, size) : MPI_SUCCESS;
    if (error) return error;
    char *start = NULL;
    tagwire_status status =
        allocate_control(window, is_allocated ? PAGE + size : OSC_CONTROL_BYTES, &start);
    if (status == TAGWIRE_OK && is_allocated)
        *base = start + PAGE;
    else if (status == TAGWIRE_OK && window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        status = expose_addresses(window, 0);
    else if (status == TAGWIRE_OK && *base == MPI_BOTTOM && size)
        status = expose_addresses(window, size);
    else if (status == TAGWIRE_OK)
        status =
            tagwire_region_register(window->worker, *base, size, TAGWIRE_RIGHT_ALL, &window->data);
    error = osc_error(status);
    return is_allocated && status == TAGWIRE_ERROR_RESOURCE ? MPI_ERR_NO_MEM : error;
}

static int make_key(osc_window_t *window, tagwire_region region, char *key, size_t *longest) {
    uint64_t length = 0;
    int error = osc_error(tagwire_region_key(window->worker, region, TAGWIRE_RIGHT_ALL, key,
                                             TAGWIRE_LONGEST_REGION_KEY, &length));
    if (length > *longest) *longest = length;
    return error;
}

static int create_separate(osc_window_t *window, void **base, size_t size) {
    char control[TAGWIRE_LONGEST_REGION_KEY] = {0}, data[TAGWIRE_LONGEST_REGION_KEY] = {0};
    size_t length = 0;
    int error = expose(window, base, size);
    if (!error) error = make_key(window, window->control, control, &length);
    if (!error && window->data) error = make_key(window, window->data, data, &length);
    if ((error = agree(window, error, &length))) return error;
    if (!(window->keys = calloc(window->ranks, 2 * length))) return MPI_ERR_NO_MEM;
    window->key_length = length;
    char *own = window->keys + 2 * length * ompi_comm_rank(window->comm);
    memcpy(own, control, length);
    memcpy(own + length, data, length);
    return COLLECTIVE(window, allgather, MPI_IN_PLACE, 0, MPI_BYTE, window->keys, 2 * length,
                      MPI_BYTE);
}

typedef struct {
    char key[TAGWIRE_LONGEST_REGION_KEY], address[TAGWIRE_LONGEST_ADDRESS];
} offer_t;

static int offer_shared(osc_window_t *window, uint64_t bytes, offer_t *offer) {
    const void *address;
    uint64_t length;
    void *start;
    tagwire_worker_address(window->worker, &address, &length);
    memcpy(offer->address, address, length);
    int error = osc_error(tagwire_region_allocate(window->worker, bytes, TAGWIRE_RIGHT_ALL, &start,
                                                  &window->control));
    return error ? MPI_ERR_NO_MEM : make_key(window, window->control, offer->key, &(size_t){0});
}

/* Maps rank 0's region, or gives MPI_ERR_RMA_SHARED where some rank cannot. */
static int map_shared(osc_window_t *window, uint64_t bytes) {
    offer_t offer = {0};
    osc_peer_t *first = window->peers;
    int error =
        ompi_comm_rank(window->comm) == 0 ? offer_shared(window, bytes, &offer) : MPI_SUCCESS;
    if ((error = agree(window, error, NULL)) ||
        (error = COLLECTIVE(window, bcast, &offer, sizeof offer, MPI_BYTE, 0)))
        return error;
    tagwire_status status = tagwire_endpoint_open(window->worker, offer.address,
                                                  sizeof offer.address, &first->endpoint);
    if (status == TAGWIRE_OK)
        status = tagwire_remote_open(window->worker, first->endpoint, offer.key, sizeof offer.key,
                                     &first->data);
    if (status == TAGWIRE_OK)
        status = tagwire_remote_pointer(window->worker, first->data, TAGWIRE_FOREVER,
                                        (void **)&first->memory);
    error = osc_error(status);
    return agree(window, error || first->memory ? error : MPI_ERR_RMA_SHARED, NULL);
}

static void unmap_shared(osc_window_t *window) {
    osc_peer_t *first = window->peers;
    if (first->data) tagwire_remote_close(window->worker, first->data);
    if (first->endpoint) tagwire_endpoint_close(window->worker, first->endpoint);
    if (window->control) tagwire_region_destroy(window->worker, window->control);
    first->data = first->endpoint = window->control = 0;
    first->memory = NULL;
}

/* Programs expect null for an empty part, except where they count on the parts being in a row. */
static void *shared_part(const osc_window_t *window, int rank) {
    const osc_peer_t *peer = &window->peers[rank];
    return window->is_apart && !peer->size ? NULL : peer->memory + peer->data_offset;
}

static int create_shared(osc_window_t *window, void **base, uint64_t bytes) {
    int error = map_shared(window, bytes);
    if (error == MPI_ERR_RMA_SHARED) {
        /* The settings keep messages off shared memory, which this window needs all the same. */
        unmap_shared(window);
        error = osc_error(pml_create_worker("transports=self,shm", &window->worker));
        if (!(error = agree(window, error, NULL))) error = map_shared(window, bytes);
    }
    if (error) return error;
    for (int rank = 0; rank < window->ranks; rank++) {
        osc_peer_t *peer = &window->peers[rank];
        peer->data = peer->control = window->peers[0].data;
        peer->endpoint = window->peers[0].endpoint;
        peer->memory = window->peers[0].memory;
    }
    *base = shared_part(window, ompi_comm_rank(window->comm));
    return MPI_SUCCESS;
}

/* Open MPI ignores a value that it cannot use, and so does this. */
static uint64_t alignment_in(opal_info_t *info) {
    long long alignment = info ? pml_info_number(info, "mpi_minimum_memory_alignment") : 0;
    return alignment > 0 && !(alignment & (alignment - 1)) ? alignment : 0;
}

int osc_create(osc_window_t *window, void **base, size_t size, int unit, opal_info_t *info) {
    bool is_shared = window->flavor == MPI_WIN_FLAVOR_SHARED;
    if (info) opal_info_get_bool(info, "alloc_shared_noncontig", &window->is_apart, &(int){0});
    part_t *parts = calloc(window->ranks, sizeof *parts);
    if (!parts || !(window->peers = calloc(window->ranks, sizeof *window->peers))) {
        free(parts);
        return MPI_ERR_NO_MEM;
    }
    part_t *own = &parts[ompi_comm_rank(window->comm)];
    *own = (part_t){.size = window->flavor == MPI_WIN_FLAVOR_DYNAMIC ? INT64_MAX : size,
                    .unit = unit,
                    .is_apart = window->is_apart};
    if (is_shared || window->flavor == MPI_WIN_FLAVOR_ALLOCATE) own->alignment = alignment_in(info);
    uint64_t end;
    int error = gather_parts(window, parts);
    if (!error) error = lay_out(window, parts, &end);
    if (!error)
        error = is_shared ? create_shared(window, base, end)
                          : create_separate(window, base, size + spare_room(own));
    if (!error) error = align_parts(window, parts, base);
    free(parts);
    return error;
}

/* Opens a key into a place that another thread may fill first. */
static int open_key(osc_window_t *window, const osc_peer_t *peer, const char *key,
                    tagwire_remote *place) {
    tagwire_remote remote, none = 0;
    int error = osc_error(
        tagwire_remote_open(window->worker, peer->endpoint, key, window->key_length, &remote));
    if (!error && !__atomic_compare_exchange_n(place, &none, remote, false, __ATOMIC_ACQ_REL,
                                               __ATOMIC_ACQUIRE))
        tagwire_remote_close(window->worker, remote);
    return error;
}

int osc_open_peer(osc_window_t *window, int rank) {
    osc_peer_t *peer = &window->peers[rank];
    if (__atomic_load_n(&peer->data, __ATOMIC_ACQUIRE)) return MPI_SUCCESS;
    const char *key = window->keys + 2 * window->key_length * rank;
    tagwire_endpoint endpoint = pml_process_endpoint(ompi_comm_peer_lookup(window->comm, rank));
    if (!endpoint) return MPI_ERR_OTHER;
    __atomic_store_n(&peer->endpoint, endpoint, __ATOMIC_RELAXED);
    int error = open_key(window, peer, key, &peer->control);
    if (error || window->data)
        return error ? error : open_key(window, peer, key + window->key_length, &peer->data);
    void *memory;
    if ((error = osc_error(
             tagwire_remote_pointer(window->worker, peer->control, TAGWIRE_FOREVER, &memory))))
        return error;
    __atomic_store_n(&peer->memory, memory, __ATOMIC_RELAXED);
    __atomic_store_n(&peer->data, peer->control, __ATOMIC_RELEASE);
    return MPI_SUCCESS;
}

void osc_release(osc_window_t *window) {
    if (window->peers && window->flavor == MPI_WIN_FLAVOR_SHARED) unmap_shared(window);
    for (int rank = 0; window->keys && rank < window->ranks; rank++) {
        const osc_peer_t *peer = &window->peers[rank];
        if (peer->control) tagwire_remote_close(window->worker, peer->control);
        if (peer->data && peer->data != peer->control)
            tagwire_remote_close(window->worker, peer->data);
    }
    if (window->data) tagwire_region_destroy(window->worker, window->data);
    if (window->control) tagwire_region_destroy(window->worker, window->control);
    if (window->worker != pml.worker) tagwire_worker_destroy(window->worker);
    if (window->comm) ompi_comm_free(&window->comm);
    free(window->plain_memory);
    free(window->keys);
    free(window->peers);
    free(window->targets);
    free(window->exposure);
    free(window);
}

int osc_free(ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    /* A window that the program left behind is freed after every rank is in MPI_Finalize. */
    if (!pml_is_ending()) {
        osc_finish(window, 0, 0);
        window->comm->c_coll->coll_barrier(window->comm, window->comm->c_coll->coll_barrier_module);
    }
    osc_unlist_window(window);
    osc_release(window);
    __atomic_sub_fetch(&pml.windows, 1, __ATOMIC_RELAXED);
    return OMPI_SUCCESS;
}

/* Where loads and stores reach a rank's part of an allocated or created window, or null. */
static int find_separate_part(osc_window_t *window, int rank, void **start) {
    const osc_peer_t *peer = &window->peers[rank];
    bool is_own = rank == ompi_comm_rank(window->comm);
    bool may_be_mapped =
        window->flavor == MPI_WIN_FLAVOR_ALLOCATE &&
        OPAL_PROC_ON_LOCAL_NODE(ompi_comm_peer_lookup(window->comm, rank)->super.proc_flags);
    *start = NULL;
    if (!peer->size || !(is_own || may_be_mapped)) return MPI_SUCCESS;
    int error = osc_open_peer(window, rank);
    if (!error)
        error =
            osc_error(tagwire_remote_pointer(window->worker, peer->data, TAGWIRE_FOREVER, start));
    if (error || !*start) return error;
    *start = (char *)*start + peer->data_offset;
    window->has_shown_peers |= !is_own;
    /* MPI_Win_lock_all may not have taken this rank's lock yet. */
    return window->is_all_locked ? osc_enter(window, rank) : MPI_SUCCESS;
}

/* A part that loads and stores do not reach has size zero, as MPI 4.1 says. */
int osc_shared_query(ompi_win_t *win, int rank, size_t *size, int *unit, void *base) {
    osc_window_t *window = osc_window(win);
    if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC) return MPI_ERR_RMA_FLAVOR;
    int error = MPI_SUCCESS;
    if (rank == MPI_PROC_NULL) {
        *size = 0;
        for (rank = 0; !error && !*size && rank < window->ranks; rank++)
            error = osc_shared_query(win, rank, size, unit, base);
        return error;
    }
    if (rank < 0 || rank >= window->ranks) return MPI_ERR_RANK;
    void **start = base;
    if (window->flavor == MPI_WIN_FLAVOR_SHARED)
        *start = shared_part(window, rank);
    else
        error = find_separate_part(window, rank, start);
    *size = *start ? window->peers[rank].size : 0;
    *unit = window->peers[rank].unit;
    return error;
}

int osc_attach(ompi_win_t *win, void *base, size_t size) {
    osc_window_t *window = osc_window(win);
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC) return MPI_ERR_RMA_FLAVOR;
    if (!size) {
        __atomic_add_fetch(&window->empty_attachments, 1, __ATOMIC_RELAXED);
        return MPI_SUCCESS;
    }
    int error = check_reach(base, size);
    if (!error) error = osc_error(tagwire_region_attach(window->worker, window->data, base, size));
    return error ? MPI_ERR_RMA_ATTACH : MPI_SUCCESS;
}

int osc_detach(ompi_win_t *win, const void *base) {
    osc_window_t *window = osc_window(win);
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC) return MPI_ERR_RMA_FLAVOR;
    tagwire_status status = tagwire_region_detach(window->worker, window->data, (void *)base);
    if (status != TAGWIRE_ERROR_INVALID_ARGUMENT) return osc_error(status);
    if (!__atomic_load_n(&window->empty_attachments, __ATOMIC_RELAXED))
        return base ? osc_error(status) : MPI_SUCCESS;
    __atomic_sub_fetch(&window->empty_attachments, 1, __ATOMIC_RELAXED);
    return MPI_SUCCESS;
}
