#include "groups.h"

#include <inttypes.h>

/* What remains of all the groups that had the same members and name. */
typedef struct {
    uint32_t id;
    int size;
    bool is_window;
    tally_t use;
    char name[NAME_BYTES];
} ended_t;

/* Any further ones are left out of the list, and their traffic still counts. */
enum { MOST_ENDED = 256 };

static table_t living;
static group_t *latest;
static ended_t ended[MOST_ENDED];
static int ended_count;
static bool may_ask_names = true;

static group_t *describe(word members) {
    int size = 0;
    abi.Group_size(members, &size);
    group_t *group = allocate(1, sizeof *group + size * sizeof *group->members);
    int *ranks = group ? allocate(size + 1, sizeof *ranks) : NULL;
    if (!ranks) return free(group), NULL;
    word world = 0;
    for (int rank = 0; rank < size; rank++) ranks[rank] = rank;
    abi.Comm_group(abi.world, &world);
    abi.Group_translate_ranks(members, size, ranks, world, group->members);
    abi.Group_free(&world);
    abi.Group_rank(members, &group->rank);
    free(ranks);
    group->size = size;
    for (int rank = 0; rank < size; rank++)
        group->id = (group->id + (uint64_t)group->members[rank] + 1) * GOLDEN >> 32;
    return group;
}

static __attribute__((noinline)) group_t *add_group(word handle, bool is_window) {
    slot_t *slot = may_be_freed(handle) ? NULL : table_insert(&living, handle);
    if (!slot) return NULL;
    int is_inter = false;
    word members = 0;
    if (!is_window) abi.Comm_test_inter(handle, &is_inter);
    (is_window  ? abi.Win_get_group
     : is_inter ? abi.Comm_remote_group
                : abi.Comm_group)(handle, &members);
    group_t *group = describe(members);
    abi.Group_free(&members);
    if (!group) return NULL;
    group->handle = handle;
    group->is_window = is_window;
    group->is_inter = is_inter;
    group->holders = 1;
    /* The two sides of an inter-communicator have different members. */
    group->id = is_inter ? 0 : group->id + is_window;
    return slot->value = group;
}

inline group_t *find_group(word handle, bool is_window) {
    handle = handle_of(handle);
    if (LIKELY(latest && latest->handle == handle)) return latest;
    return latest = table_find(&living, handle) ?: add_group(handle, is_window);
}

void release_group(group_t *group) {
    if (!--group->holders) free(group);
}

static void add_all(tally_t *tally, tally_t more) {
    tally->count += more.count;
    tally->bytes += more.bytes;
}

static void spread_collectives(const group_t *group) {
    for (int rank = 0; rank < group->size; rank++) {
        int peer = group->members[rank];
        tally_t *tally =
            peer < 0 ? &recorder.to_other_jobs : &recorder.peers[peer].traffic[COLLECTIVES];
        if (rank != group->rank) add_all(tally, group->to_all);
        if (rank > group->rank) add_all(tally, group->to_later);
    }
}

static void list_as_ended(const group_t *group) {
    ended_t own = {group->id, group->size, group->is_window, {0}, ""}, *same = ended;
    int (*get_name)(word, char *, int *) = group->is_window ? abi.Win_get_name : abi.Comm_get_name;
    if (may_ask_names) get_name(group->handle, own.name, &(int){0});
    while (same < ended + ended_count && (same->id != own.id || strcmp(same->name, own.name)))
        same++;
    if (same == ended + MOST_ENDED) return;
    if (same == ended + ended_count) ended[ended_count++] = own;
    add_all(&same->use, group->use);
}

void forget_group(word handle) {
    group_t *group = table_find(&living, handle);
    if (!group) return;
    table_probe(&living, handle)->value = latest = NULL;
    spread_collectives(group);
    list_as_ended(group);
    release_group(group);
}

void forget_groups(bool may_call_mpi) {
    may_ask_names = may_call_mpi;
    for (size_t i = 0; i < living.capacity; i++)
        if (living.slots[i].value) forget_group(living.slots[i].key);
}

void write_groups(FILE *out) {
    fputs("\"groups\":[", out);
    for (const ended_t *it = ended; it < ended + ended_count; it++) {
        fprintf(out,
                "%s{\"id\":%u,\"size\":%d,\"is_window\":%s,\"calls\":%" PRIu64 ",\"bytes\":%" PRIu64
                ",\"name\":",
                it == ended ? "" : ",", it->id, it->size, it->is_window ? "true" : "false",
                it->use.count, it->use.bytes);
        write_text(out, it->name);
        fputc('}', out);
    }
    fputc(']', out);
}
