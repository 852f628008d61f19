/* Selection. This component is in the PML's file, to which mca_osc_tagwire.so is a link. */
#include "access.h"

/* Above every stock component's. */
enum { PRIORITY = 150 };

static const ompi_osc_base_module_t module = {
    .osc_win_shared_query = osc_shared_query,
    .osc_win_attach = osc_attach,
    .osc_win_detach = osc_detach,
    .osc_free = osc_free,
    .osc_put = osc_put,
    .osc_get = osc_get,
    .osc_accumulate = osc_accumulate,
    .osc_compare_and_swap = osc_compare_and_swap,
    .osc_fetch_and_op = osc_fetch_and_op,
    .osc_get_accumulate = osc_get_accumulate,
    .osc_rput = osc_rput,
    .osc_rget = osc_rget,
    .osc_raccumulate = osc_raccumulate,
    .osc_rget_accumulate = osc_rget_accumulate,
    .osc_fence = osc_fence,
    .osc_start = osc_start,
    .osc_complete = osc_complete,
    .osc_post = osc_post,
    .osc_wait = osc_wait,
    .osc_test = osc_test,
    .osc_lock = osc_lock,
    .osc_unlock = osc_unlock,
    .osc_lock_all = osc_lock_all,
    .osc_unlock_all = osc_unlock_all,
    .osc_sync = osc_sync,
    .osc_flush = osc_flush,
    .osc_flush_all = osc_flush_all,
    .osc_flush_local = osc_flush_local,
    .osc_flush_local_all = osc_flush_local_all,
};

static int check_fit(void) {
    return pml_fits_this_open_mpi() ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

static int init(bool progress_threads, bool mpi_threads) {
    (void)progress_threads, (void)mpi_threads;
    return OMPI_SUCCESS;
}

static int finalize(void) { return OMPI_SUCCESS; }

static int query(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
                 opal_info_t *info, int flavor) {
    (void)win, (void)base, (void)size, (void)unit, (void)info;
    if (!pml.worker) return OMPI_ERR_NOT_AVAILABLE;
    if (flavor == MPI_WIN_FLAVOR_SHARED && ompi_group_have_remote_peers(comm->c_local_group))
        return OMPI_ERR_RMA_SHARED;
    return PRIORITY;
}

/* These two give the value that MPI_Win_get_info reports, for one that the program asks for. */

static pml_info_text_t on_no_locks(opal_infosubscriber_t *win, pml_info_text_t key,
                                   pml_info_text_t value) {
    (void)win, (void)key;
    return opal_str_to_bool(value) ? "true" : "false";
}

static pml_info_text_t on_noncontig(opal_infosubscriber_t *win, pml_info_text_t key,
                                    pml_info_text_t value) {
    (void)key, (void)value;
    return osc_window((ompi_win_t *)win)->is_apart ? "true" : "false";
}

static int select_window(ompi_win_t *win, void **base, size_t size, int unit,
                         ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model) {
    osc_window_t *window = calloc(1, sizeof *window);
    if (!window) return MPI_ERR_NO_MEM;
    *window = (osc_window_t){.module = module,
                             .ranks = ompi_comm_size(comm),
                             .worker = pml.worker,
                             .flavor = flavor,
                             .exclusive = osc_exclusive_word(ompi_comm_rank(comm)),
                             .has_shown_peers = flavor == MPI_WIN_FLAVOR_SHARED};
    int error = ompi_comm_dup(comm, &window->comm);
    if (!error) error = osc_create(window, base, size, unit, info);
    if (error) {
        osc_release(window);
        return error;
    }
    __atomic_add_fetch(&pml.windows, 1, __ATOMIC_RELAXED);
    win->w_osc_module = &window->module;
    osc_list_window(window, win);
    opal_infosubscribe_subscribe(&win->super, "no_locks", "false", on_no_locks);
    if (flavor == MPI_WIN_FLAVOR_SHARED)
        opal_infosubscribe_subscribe(&win->super, "alloc_shared_noncontig", "false", on_noncontig);
    *model = MPI_WIN_UNIFIED;
    return OMPI_SUCCESS;
}

__attribute__((visibility("default"))) ompi_osc_base_component_t mca_osc_tagwire_component = {
    .osc_version =
        {
            OMPI_OSC_BASE_VERSION_3_0_0,
            .mca_component_name = "tagwire",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_register_component_params = check_fit,
        },
    .osc_init = init,
    .osc_query = query,
    .osc_select = select_window,
    .osc_finalize = finalize,
};
