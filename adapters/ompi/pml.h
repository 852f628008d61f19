/* Open MPI's point-to-point layer on Tagwire's public header. It holds no protocol state. */
#ifndef PML_TAGWIRE_H
#define PML_TAGWIRE_H

#include "series.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/request/request.h"

#include <pthread.h>

typedef struct {
    /* The first worker, which also has the windows. */
    tagwire_worker *worker;
    int worker_count;
    /* MPI_THREAD_MULTIPLE. */
    bool threads;
    /* Whether a buffer may be a GPU's memory. */
    bool has_cuda;
    /* The same for an accelerator that only Open MPI can reach, such as ROCm's; and for either. */
    bool has_accelerator, has_devices;
    /* The flags of a datatype that open the fast paths: PML_GAPLESS, or none with an accelerator.
     */
    uint16_t fast_flags;
    /* Whether TAGWIRE_COLLECTIVES is on. */
    bool has_collectives;
    /* How many windows are Tagwire's. */
    int windows;
} pml_state_t;

extern __attribute__((visibility("hidden"))) pml_state_t pml;
extern mca_pml_base_component_t mca_pml_tagwire_component;

/* Not null, and different for each living thread. */
static inline void *pml_thread(void) {
#ifdef __x86_64__
    void *thread;
    __asm__("mov %%fs:0, %0" : "=r"(thread));
    return thread;
#else
    return (void *)pthread_self();
#endif
}

/* Below the context, a key's high word has the sender's rank and its low word the tag. */

static inline tagwire_key pml_key(const ompi_communicator_t *comm, int rank, int tag) {
    tagwire_key context = pml_context(comm);
    return (tagwire_key){context.high | (uint32_t)rank, context.low | (uint32_t)tag};
}

/* Fills all of a status but its error. */
static inline void pml_set_status(ompi_status_public_t *status, const tagwire_result *result,
                                  size_t capacity) {
    status->MPI_SOURCE = (int)result->key.high;
    status->MPI_TAG = (int)result->key.low;
    status->_ucount = result->length < capacity ? result->length : capacity;
    status->_cancelled = result->status == TAGWIRE_ERROR_CANCELLED;
}

/* workers.c */

enum { PML_MOST_WORKERS = 32 };

/* A worker, and the state of its progress. Threads share these words without a lock, since a wrong
 * value only moves a poll. progress.c has their meaning. */
typedef struct pml_worker {
    /* The threads that use the worker write these. */
    _Alignas(128) void *last_user;
    void *thread_in_others;
    uint64_t last_turn, polled_at;
    int polls_planned, polls_left;
    /* All threads read these. */
    _Alignas(128) tagwire_worker *worker;
    bool is_in_use;
    void *attendant;
    uint64_t reviewed_at;
} pml_worker_t;

extern __attribute__((visibility("hidden"))) pml_worker_t pml_workers[PML_MOST_WORKERS];

/* Notes that this thread uses a worker, so that others leave it alone. */
static inline void pml_attend(pml_worker_t *home) {
    __atomic_store_n(&home->last_user, pml_thread(), __ATOMIC_RELAXED);
}

void pml_register_settings(void);
tagwire_status pml_workers_open(void);
void pml_workers_close(void);
/* Makes a worker that is none of those. `setting` is a NAME=VALUE that overrides the user's. */
tagwire_status pml_create_worker(const char *setting, tagwire_worker **worker);
/* Which of a rank's `count` workers a communicator belongs to. */
int pml_worker_number(const ompi_communicator_t *comm, int count);
void pml_wake_all(void);

/* device/ */

/* Notes in `pml` what kinds of memory a buffer may be in. */
void pml_find_devices(void);
/* See adapters/loader/hooks.h. */
void pml_install_hooks(void);
void pml_remove_hooks(void);

/* errors.c */

/* The MPI error class of a failed call. It prints the cause, which a class cannot carry. */
int pml_error(tagwire_status status);
/* Ends the job: the worker as a whole has failed, so there is no communicator to tell. */
_Noreturn void pml_abort(void);

/* fit.c */

/* It says why not. Nothing else in this file may run in an Open MPI that it does not fit. */
bool pml_fits_this_open_mpi(void);

/* peers.c */

/* Publishes the worker's address. */
int pml_peers_open(void);
void pml_peers_close(void);
int pml_add_procs(ompi_proc_t **procs, size_t count);
int pml_del_procs(ompi_proc_t **procs, size_t count);
int pml_add_comm(ompi_communicator_t *comm);
int pml_del_comm(ompi_communicator_t *comm);
/* Whether a rank of the remote group is one that was spawned, or connected to, or the reverse. */
bool pml_is_of_another_job(const ompi_communicator_t *comm, int rank);
/* Whether any communicator has such a rank. */
bool pml_reaches_other_jobs(void);
/* Whether any rank began with MPI_THREAD_MULTIPLE. All ranks get the same answer. */
bool pml_has_threads(ompi_communicator_t *comm);
/* These give zero as pml_endpoint does. A process's endpoint leads from first worker to first
 * worker. */
tagwire_endpoint pml_process_endpoint(ompi_proc_t *proc);
tagwire_endpoint pml_open_endpoint(ompi_communicator_t *comm, int rank);

/* Zero until the rank's first use on this communicator. */
static inline tagwire_endpoint pml_known_endpoint(const ompi_communicator_t *comm, int rank) {
    return __atomic_load_n((tagwire_endpoint *)comm->c_pml_comm + rank, __ATOMIC_RELAXED);
}

/* Zero where the rank cannot be reached, which has then been reported. */
static inline tagwire_endpoint pml_endpoint(ompi_communicator_t *comm, int rank) {
    tagwire_endpoint endpoint = pml_known_endpoint(comm, rank);
    return OPAL_LIKELY(endpoint) ? endpoint : pml_open_endpoint(comm, rank);
}

/* send.c */

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request);

/* receive.c */

int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
             ompi_communicator_t *comm, ompi_status_public_t *status);
int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              ompi_communicator_t *comm, ompi_request_t **request);
int pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found,
               ompi_status_public_t *status);
int pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *found,
                struct ompi_message_t **message, ompi_status_public_t *status);
int pml_mprobe(int rank, int tag, ompi_communicator_t *comm, struct ompi_message_t **message,
               ompi_status_public_t *status);
int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, struct ompi_message_t **message,
               ompi_request_t **request);
int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, struct ompi_message_t **message,
              ompi_status_public_t *status);

/* Drops what was never received, since the next communicator may get this one's context id. */
void pml_discard_messages(const ompi_communicator_t *comm);

/* persistent.c */

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                   ompi_request_t **request);
int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   ompi_communicator_t *comm, ompi_request_t **request);
int pml_start(size_t count, ompi_request_t **requests);

/* progress.c */

/* Polls the workers that no other thread attends to. */
int pml_progress(void);
/* Polls one worker, and returns whether it had work. */
bool pml_progress_worker(pml_worker_t *home);
/* Makes progress for a call that does not wait. False means that no request has completed. */
bool pml_poll(pml_worker_t *home);
/* Does the rest of that, for a caller that has just polled the worker. */
bool pml_poll_others(pml_worker_t *home, bool has_worked);
/* A wait on a worker calls this now and then. It returns whether the wait must not sleep. */
int32_t pml_host_progress(void *home);
/* Whether another OSC has a window, which is served from opal_progress alone. */
bool pml_has_stock_windows(void);
/* Keeps waits awake for a while, since one has looked at a request whose end would not wake it. */
void pml_stay_awake(void);

/* wait.c */

/* Waits for a pending request that has no callback, and returns how it ended. */
tagwire_status pml_wait_native(tagwire_worker *worker, tagwire_request *native);
void pml_install_waits(void);
void pml_remove_waits(void);

#endif
