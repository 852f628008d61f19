/* The counters and switches of the stand-in driver: its symbol `cuda_standin`, one a process. */
#ifndef STANDIN_CONTROLS_H
#define STANDIN_CONTROLS_H

enum { REFUSE_EXPORT = 1, REFUSE_OPEN = 2, REFUSE_OTHER_DEVICE = 4, REFUSE_SECOND = 8 };
enum { NO_COMPILER = 1, WRONG_RESULT = 2 };

struct standin {
    /* Totals. Copies count where they are accepted. */
    _Atomic long pointer_queries;
    _Atomic long async_copies;
    _Atomic long staged_bytes;   /* by asynchronous copies between host and device memory */
    _Atomic long imported_bytes; /* by copies and kernels, out of opened handles */
    _Atomic long combined_bytes; /* by kernels */
    _Atomic long packed_bytes;   /* by the copying kernel */
    _Atomic long launches;
    _Atomic long ipc_opens;    /* of handles and descriptors */
    _Atomic long flag_changes; /* by cuCtxSetFlags, which a `version` below 12010 refuses */
    /* Calls that can wait for a device, which an asynchronous copy of pageable memory is.
     * cuIpcCloseMemHandle counts only on the thread that called cuInit. */
    _Atomic long blocking_calls;
    /* Calls whose effect on a real driver is undefined. Each is told on standard error. */
    _Atomic long misuses;

    /* What exists now. */
    _Atomic long streams, events, modules, open_handles, pinned_bytes, primary_references,
        queued_copies;
    _Atomic long most_open_handles, most_pinned_bytes;

    /* Switches. */
    _Atomic long version;
    _Atomic long delay_us;   /* before a piece of work starts; CUDA_STANDIN_DELAY_US */
    _Atomic long stalled;    /* copies wait, except those on the default stream */
    _Atomic long refuse_ipc; /* any of REFUSE_*; CUDA_STANDIN_REFUSE_IPC */
    _Atomic long refuse_pinned;
    _Atomic long has_dma_buf;
    /* Pinning, setting an attribute, opening a handle and loading a module wait for the device. */
    _Atomic long exclusive_calls_wait;
    _Atomic long refuse_queries;        /* cuPointerGetAttributes fails */
    _Atomic long kernel_fault;          /* NO_COMPILER or WRONG_RESULT */
    _Atomic long refuse_pool_attribute; /* pool memory refuses SYNC_MEMOPS, as mapped memory does */
    /* Asynchronous copies are refused with `refusal` once `async_copies` has reached this.
     * Negative for never. */
    _Atomic long refuse_copies_from, refusal;
    /* The next asynchronous copy is accepted and then faults, which ruins its context. */
    _Atomic long fault_next_copy;
    _Atomic long refuse_queries_after_fault;
    _Atomic long log; /* tell of each refused call on standard error; CUDA_STANDIN_LOG */

    /* The stand-in for gdrcopy works only where `gdrcopy` is set: to 1, or to WRONG_RESULT. */
    _Atomic long gdrcopy, gdrcopy_pins, gdrcopy_bytes;

    /* Where the host can reach the bytes of a pointer, for a stand-in for a card that does. */
    char *(*backing)(const void *address);
};

#endif
