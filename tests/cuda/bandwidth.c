/* Bandwidth between two processes on the first device, beside a bare cuMemcpy within one. */
#include "support.h"

#define WINDOW 16
#define MOST_TRIALS 5
#define TRIALS (standin ? 1 : MOST_TRIALS)
#define TARGET 0.9
#define TARGET_FROM (4 * MIB)

enum way { BARE, SEND, PUT, GET, WAYS };

static const char *const WAY_NAMES[] = {"cuMemcpy", "send", "put", "get"};
static const size_t SIZES[] = {64 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB, 256 * MIB};

/* Every way moves bytes from `from` to `to`. Each process has both, and the second exposes them. */
struct route {
    struct window from, to;
};

static struct window end_of_route(enum kind kind, size_t length) {
    struct window it = open_window(kind, length);
    if (first) it.buffer = zeroed(kind, length);
    return it;
}

static tagwire_status start(const struct route *it, enum way way, size_t size,
                            tagwire_request *own) {
    void *from = it->from.buffer.start, *to = it->to.buffer.start;
    if (way == PUT) return tagwire_put(worker, it->to.remote, 0, from, size, own);
    if (way == GET) return tagwire_get(worker, it->from.remote, 0, to, size, own);
    return first ? tagwire_send(worker, peer.endpoint, KEY(1), from, size, own)
                 : tagwire_receive(worker, FROM(peer.endpoint, 1), to, size, own);
}

/* The bare copies follow each other too, and the device is waited for once. */
static void move_window(const struct route *it, enum way way, size_t size) {
    struct transfer transfers[WINDOW] = {0};
    if (way == BARE) {
        for (int i = 0; i < WINDOW; i++)
            CU(cu.Memcpy(it->to.buffer.start, it->from.buffer.start, size));
        CU(cu.CtxSynchronize());
        return;
    }
    for (int i = 0; i < WINDOW; i++)
        transfers[i].started = start(it, way, size, &transfers[i].request);
    for (int i = 0; i < WINDOW; i++) OK(outcome(&transfers[i]));
    if (way == PUT) OK(flush());
}

static int compare(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* The median in GB/s, in the first process. A trial before those that count opens the handles. */
static double measure(const struct route *it, enum way way, size_t size) {
    double rates[MOST_TRIALS + 1];
    size_t windows = standin || size > 16 * MIB ? 1 : 4;
    for (int trial = 0; trial <= TRIALS; trial++) {
        barrier();
        uint64_t began = now();
        for (size_t i = 0; i < windows && (first || way == SEND); i++) move_window(it, way, size);
        if (way == SEND) (first ? receive_pattern : send_pattern)(peer, 2, 1);
        rates[trial] = (double)(windows * WINDOW * size) / (now() - began);
    }
    barrier();
    qsort(rates + 1, TRIALS, sizeof *rates, compare);
    return rates[1 + TRIALS / 2];
}

/* cuMemcpy has buffers of its own, since Tagwire makes it wait on those that it has seen. Gives the
 * lowest ratio from TARGET_FROM up. */
static double print_table(const char *title, enum kind from, enum kind to, size_t longest) {
    double lowest = 1e9;
    if (standin) longest = TARGET_FROM;
    struct route route = {end_of_route(from, longest), end_of_route(to, longest)};
    struct route bare = {.from.buffer = zeroed(from, longest), .to.buffer = zeroed(to, longest)};
    unsigned char *bytes = pattern(1, longest);
    copy_as(from, route.from.buffer.start, bytes, longest);
    free(bytes);
    if (first) {
        printf("\n%s, GB/s\n%10s %9s", title, "KiB", WAY_NAMES[BARE]);
        for (enum way way = SEND; way < WAYS; way++) printf(" %9s %6s", WAY_NAMES[way], "ratio");
        putchar('\n');
    }
    for (size_t i = 0; i < COUNT(SIZES) && SIZES[i] <= longest; i++) {
        double base = measure(&bare, BARE, SIZES[i]);
        if (first) printf("%10zu %9.2f", SIZES[i] / KIB, base);
        for (enum way way = SEND; way < WAYS; way++) {
            double rate = measure(&route, way, SIZES[i]);
            if (first) printf(" %9.2f %5.0f%%", rate, 100 * rate / base);
            if (SIZES[i] >= TARGET_FROM && rate / base < lowest) lowest = rate / base;
        }
        if (first) putchar('\n');
    }
    check_buffer(route.to.buffer, 1);
    close_window(route.from);
    close_window(route.to);
    if (first) discard(route.from.buffer), discard(route.to.buffer);
    discard(bare.from.buffer);
    discard(bare.to.buffer);
    return lowest;
}

static void print_tables(enum setting setting) {
    apply_setting(setting);
    pair();
    if (setting != DEFAULT) {
        print_table(setting == STAGED ? "Device to device without IPC"
                                      : "Device to device over TCP",
                    DEVICE, DEVICE, 16 * MIB);
        return;
    }
    if (first && standin) puts("These figures are from the stand-in driver, and mean nothing.");
    if (first)
        printf("Each is the median of %d trial(s), with %d under way at once.\n", TRIALS, WINDOW);
    double lowest = print_table("Device to device", DEVICE, DEVICE, 256 * MIB);
    if (first)
        printf("Target, %.0f%% of cuMemcpy from %zu MiB up: %s (lowest %.0f%%)\n", 100 * TARGET,
               TARGET_FROM / MIB,
               standin            ? "not judged on the stand-in"
               : lowest >= TARGET ? "met"
                                  : "MISSED",
               100 * lowest);
    print_table("Pinned host to device", PINNED, DEVICE, 64 * MIB);
    print_table("Device to pinned host", DEVICE, PINNED, 64 * MIB);
}

void print_bandwidth(void) {
    static const enum setting settings[] = {DEFAULT, STAGED, TCP_ONLY};
    for (size_t i = 0; i < COUNT(settings); i++) {
        pid_t child = fork_bound();
        if (child == 0) {
            prctl(PR_SET_PTRACER, getpid());
            print_tables(settings[i]);
            end_case();
        }
        CHECK(wait_status(child, 0) == 0);
    }
}
