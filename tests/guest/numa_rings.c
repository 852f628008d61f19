/* A ring lies on its reader's node, by libnuma's word. */
#include "numa.h"
#include "seccomp.h"

#include <poll.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* A worker's file starts with its control segment, which is mapped apart from the rings. */
enum { PAGE = 4096, ANYWHERE = -1, CONTROL_OFFSET = 0 };

struct ring {
    char *start, *end;
};

/* The only ring that this process maps, apart from a known one. */
static struct ring ring_besides(struct ring known) {
    FILE *maps = fopen("/proc/self/maps", "r");
    struct ring it, found = {0};
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof line, maps);) {
        unsigned long offset;
        CHECK(sscanf(line, "%p-%p %*s %lx", (void **)&it.start, (void **)&it.end, &offset) == 3);
        if (strstr(line, "tagwire-rings") && offset != CONTROL_OFFSET && it.start != known.start) {
            CHECK(!found.start);
            found = it;
        }
    }
    fclose(maps);
    CHECK(found.start);
    return found;
}

static struct ring only_ring(void) { return ring_besides((struct ring){0}); }

static int node_of(void *page) {
    int node;
    (void)*(volatile char *)page;
    CHECK(numa_move_pages(0, 1, &page, NULL, &node, 0) == 0 && node >= 0);
    return node;
}

static void check_ring(struct ring ring, int node, int policy) {
    int found;
    for (char *page = ring.start; page < ring.end; page += PAGE) {
        CHECK(get_mempolicy(&found, NULL, 0, page, MPOL_F_ADDR) == 0 && found == policy);
        if (node != ANYWHERE && node_of(page) != node)
            FAIL("page %td is not on node %d", (page - ring.start) / PAGE, node);
    }
}

/* Stays out of the library until the first message has left. Its own ring is then made for a
 * sender that it knows from the hello. */
static void read_late(struct peer writer) {
    tagwire_result result;
    await_nudge(writer);
    OK(tagwire_probe(worker, FROM(0, 1), PATIENCE, &result, NULL));
    respond(writer);
    await_nudge(writer);
}

static void write_first(struct peer reader, int node, int policy, int own_node) {
    OK(tagwire_send(worker, reader.endpoint, KEY(1), "first", 5, NULL));
    struct ring outbound = only_ring();
    check_ring(outbound, node, policy);
    nudge(reader);
    converse(reader);
    check_ring(ring_besides(outbound), own_node, MPOL_PREFERRED);
    dismiss(reader);
}

static void both_rings(int writer, int reader) {
    write_first(spawn_on(writer, reader, read_late), reader, MPOL_PREFERRED, writer);
}

static void an_unbound_reader_has_no_node(void) {
    write_first(spawn_on(1, UNBOUND, read_late), 1, MPOL_DEFAULT, 1);
}

static void a_refused_mbind_changes_nothing(void) {
    struct peer reader = spawn_on(0, 1, read_late);
    forbid_call(SYS_mbind);
    write_first(reader, 0, MPOL_DEFAULT, 0);
}

static void a_full_node_changes_nothing(void) {
    size_t length = 2048 * MIB, at = 0;
    struct peer reader = spawn_on(0, 1, read_late);
    char *filler = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(filler != MAP_FAILED && madvise(filler, length, MADV_NOHUGEPAGE) == 0);
    numa_set_preferred(1);
    for (int spilled = 0; spilled < 1000; at += PAGE) {
        CHECK(at < length);
        filler[at] = 1;
        spilled = node_of(filler + at) == 1 ? 0 : spilled + 1;
    }
    numa_set_localalloc();
    write_first(reader, ANYWHERE, MPOL_PREFERRED, 0);
}

static void the_rings_of_a_service(void) {
    use(SHM, REGISTERED);
    struct peer target = spawn_on(0, 1, offer_and_stand_by);
    struct pollfd offered = {target.channel, POLLIN, 0};
    CHECK(poll(&offered, 1, PATIENCE / MILLISECOND) == 1);
    stop(target);
    tagwire_remote remote = take_offer(target);
    CHECK(tagwire_put(worker, remote, 0, &(uint64_t){7}, 8, NULL) >= 0);
    struct ring outbound = only_ring();
    check_ring(outbound, 1, MPOL_PREFERRED);
    resume(target);
    OK(flush());
    check_ring(ring_besides(outbound), 0, MPOL_PREFERRED);
    dismiss(target);
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "full")) {
        RUN(a_full_node_changes_nothing());
        return failures;
    }
    RUN(both_rings(0, 1));
    RUN(both_rings(1, 0));
    RUN(both_rings(1, 1));
    RUN(an_unbound_reader_has_no_node());
    RUN(a_refused_mbind_changes_nothing());
    RUN(the_rings_of_a_service());
    return failures;
}
