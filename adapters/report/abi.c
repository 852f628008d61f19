#include "abi.h"

#include "../loader/next.h"

abi_t abi;

static const abi_t OPEN_MPI = {.handle_mask = UINTPTR_MAX,
                               .status_ignore = 0,
                               .in_place = 1,
                               .any_source = -1,
                               .status_bytes = 24,
                               .source_offset = 0};

static const abi_t MPICH = {.handle_mask = UINT32_MAX,
                            .status_ignore = 1,
                            .in_place = -1,
                            .world = 0x44000000,
                            .any_source = -2,
                            .status_bytes = 20,
                            .source_offset = 8};

bool abi_bind(const void *caller) {
    static char version[VERSION_BYTES];
    int (*get_version)(char *, int *) = find_next("PMPI_Get_library_version", caller, true);
    Dl_info library;
    /* Either MPI's library for the standard ABI has other constants. */
    if (!get_version || !dladdr(get_version, &library) || strstr(library.dli_fname, "libmpi_abi"))
        return false;
    get_version(version, &(int){0});
    if (starts_with(version, "Open MPI")) {
        word (*from_fortran)(int) = find_next("PMPI_Comm_f2c", caller, true);
        if (!from_fortran) return false;
        abi = OPEN_MPI;
        abi.world = from_fortran(0);
    } else if (strstr(version, "MPICH")) {
        abi = MPICH;
    } else {
        return false;
    }
    strcpy(abi.version, version);
#define BIND(name) (abi.name = find_next("PMPI_" #name, caller, true))
    return BIND(Query_thread) && BIND(Type_size_x) && BIND(Test_cancelled) &&
           BIND(Comm_test_inter) && BIND(Comm_group) && BIND(Comm_remote_group) &&
           BIND(Win_get_group) && BIND(Comm_get_name) && BIND(Win_get_name) && BIND(Group_size) &&
           BIND(Group_rank) && BIND(Group_free) && BIND(Group_translate_ranks) && BIND(Comm_rank) &&
           BIND(Comm_size);
}

enum { MOST_FREED = 256 };

static struct {
    word handle;
    ticks_t time;
} freed[MOST_FREED];
static size_t freed_count;

void note_freed(word handle) {
    freed[freed_count++ % MOST_FREED] = (typeof(*freed)){handle, now()};
}

bool may_be_freed(word handle) {
    for (size_t age = 0; age < freed_count; age++) {
        size_t at = (freed_count - 1 - age) % MOST_FREED;
        if (freed[at].time < recorder.call_began) break;
        if (freed[at].handle == handle || age == MOST_FREED - 1) return true;
    }
    return false;
}

typedef struct {
    word type;
    int64_t size;
} known_type_t;

static known_type_t *place_of(word type) {
    static known_type_t latest[64];
    return &latest[type * GOLDEN >> 58];
}

inline uint64_t bytes_of(int64_t count, word type) {
    /* With no elements, the type may be MPI_DATATYPE_NULL. */
    if (count <= 0) return 0;
    known_type_t *known = place_of(type = handle_of(type));
    if (UNLIKELY(known->type != type)) {
        if (may_be_freed(type)) return 0;
        *known = (known_type_t){type, 0};
        abi.Type_size_x(type, &known->size);
    }
    return (uint64_t)count * known->size;
}

void forget_type(word type) { place_of(type)->type = 0; }
