/* Bandwidth between two processes on the first device, beside a bare cuMemcpy within one. */
#include "support.h"

#define WINDOW 16
#define MOST_TRIALS 5
#define TRIALS (standin ? 1 : MOST_TRIALS)
#define TARGET 0.95
#define ALLREDUCE_TARGET 3.0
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

static const char *verdict(bool is_met) {
    return standin ? "not judged on the stand-in" : is_met ? "met" : "MISSED";
}

static const tagwire_reduction SUM = {
    .size = sizeof SUM, .op = TAGWIRE_OP_ADD, .type = TAGWIRE_TYPE_FLOAT32};

/* These are the steps of the coll component's allreduce, for two ranks and in place. */
static void allreduce_on_gpus(unsigned char *device, size_t size) {
    size_t half = size / 2;
    unsigned char *own = device + (first ? 0 : half), *other = device + (first ? half : 0);
    struct transfer sent[2] = {0};
    sent[0].started = tagwire_send(worker, peer.endpoint, KEY(3), other, half, &sent[0].request);
    OK(finish(
        tagwire_receive_combining(worker, FROM(peer.endpoint, 3), own, own, half, &SUM, &request),
        &request));
    sent[1].started = tagwire_send(worker, peer.endpoint, KEY(4), own, half, &sent[1].request);
    OK(receive_into(other, 4, half));
    for (int i = 0; i < 2; i++) OK(outcome(&sent[i]));
}

static void allreduce_on_host(tagwire_group group, void *device, void *pinned, size_t size) {
    cuda_copy(pinned, device, size);
    OK(tagwire_allreduce(worker, group, pinned, pinned, size / sizeof(float), &SUM, NULL));
    cuda_copy(device, pinned, size);
}

static void print_allreduce(void) {
    size_t longest = standin ? TARGET_FROM : 64 * MIB;
    const void *address;
    uint64_t length;
    tagwire_endpoint members[2];
    tagwire_group group;
    tagwire_worker_address(worker, &address, &length);
    OK(tagwire_endpoint_open(worker, address, length, &members[!first]));
    members[first] = peer.endpoint;
    OK(tagwire_group_create(worker, members, 2, KEY(5), &group));
    struct buffer device = zeroed(DEVICE, longest), pinned = zeroed(PINNED, longest);
    double lowest = 1e9;
    if (first)
        printf("\nAllreduce, microseconds\n%10s %9s %9s %6s\n", "KiB", "staged", "on GPU", "ratio");
    for (size_t size = 256 * KIB; size <= longest; size *= 4) {
        double times[2][MOST_TRIALS + 1];
        for (int way = 0; way < 2; way++) {
            for (int trial = 0; trial <= TRIALS; trial++) {
                OK(tagwire_barrier(worker, group, NULL));
                uint64_t began = now();
                way ? allreduce_on_gpus(device.start, size)
                    : allreduce_on_host(group, device.start, pinned.start, size);
                times[way][trial] = (now() - began) / 1e3;
            }
            qsort(times[way] + 1, TRIALS, sizeof(double), compare);
        }
        double staged = times[0][1 + TRIALS / 2], on_gpu = times[1][1 + TRIALS / 2];
        if (first) printf("%10zu %9.0f %9.0f %6.1f\n", size / KIB, staged, on_gpu, staged / on_gpu);
        if (size >= TARGET_FROM && staged / on_gpu < lowest) lowest = staged / on_gpu;
    }
    if (first)
        printf("Target, %.0f times staging from %zu MiB up: %s (lowest %.1f)\n", ALLREDUCE_TARGET,
               TARGET_FROM / MIB, verdict(lowest >= ALLREDUCE_TARGET), lowest);
    barrier();
    discard(device);
    discard(pinned);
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
               TARGET_FROM / MIB, verdict(lowest >= TARGET), 100 * lowest);
    print_table("Pinned host to device", PINNED, DEVICE, 64 * MIB);
    print_table("Device to pinned host", DEVICE, PINNED, 64 * MIB);
    print_allreduce();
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
