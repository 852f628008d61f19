/* What differs between the binary interfaces of Open MPI and of MPICH, and the questions that the
 * recorder asks of either. None of them communicates. */
#ifndef TAGWIRE_REPORT_ABI_H
#define TAGWIRE_REPORT_ABI_H

#include "table.h"

/* Both interfaces agree on these. A name has at most so many bytes, and so has a status. */
enum { ANY_TAG = -1, THREAD_MULTIPLE = 3, NAME_BYTES = 128, STATUS_BYTES = 24 };

typedef struct {
    /* A handle is a pointer in Open MPI, and an int in MPICH. */
    word handle_mask;
    word status_ignore, in_place, world;
    int any_source;
    /* A status has its tag behind its source. */
    size_t status_bytes, source_offset;
    char version[VERSION_BYTES];

    int (*Query_thread)(int *);
    int (*Type_size_x)(word, int64_t *);
    int (*Test_cancelled)(const void *, int *);
    int (*Comm_test_inter)(word, int *);
    int (*Comm_group)(word, word *), (*Comm_remote_group)(word, word *);
    int (*Win_get_group)(word, word *);
    int (*Comm_get_name)(word, char *, int *), (*Win_get_name)(word, char *, int *);
    int (*Group_size)(word, int *), (*Group_rank)(word, int *), (*Group_free)(word *);
    int (*Group_translate_ranks)(word, int, const int *, word, int *);
    int (*Comm_rank)(word, int *), (*Comm_size)(word, int *);
} abi_t;

extern __attribute__((visibility("hidden"))) abi_t abi;

/* Fills `abi` from the MPI that `caller` uses, which has started. False for an unknown MPI. */
bool abi_bind(const void *caller);

static inline word handle_of(word argument) { return argument & abi.handle_mask; }

static inline word handle_at(word array, size_t index) {
    return abi.handle_mask == UINT32_MAX ? ((uint32_t *)array)[index] : ((word *)array)[index];
}

static inline int64_t count_of(const span_t *span, word argument) {
    return span->is_wide ? (int64_t)argument : (int)argument;
}

static inline int64_t count_at(const span_t *span, word array, size_t index) {
    return span->is_wide ? ((int64_t *)array)[index] : ((int *)array)[index];
}

/* A thread may free a handle while another is in a call that uses it. The MPI may not be asked
 * about that handle once the call is over. */
void note_freed(word handle);
bool may_be_freed(word handle);

/* The size of so many elements. The type has been through a call that succeeded. */
uint64_t bytes_of(int64_t count, word type);
void forget_type(word type);

#endif
