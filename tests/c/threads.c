/* Eight threads in each of two processes keep their order, and none is starved by the others. */
#include "rma.h"
#include "seccomp.h"
#include <pthread.h>

enum { THREADS = 8, BURST = 6 };
static const size_t SIZES[BURST] = {8, 40 * KIB, 100, 300 * KIB, 5 * KIB, 8};

static struct lane {
    pthread_t thread;
    tagwire_worker *worker;
    tagwire_endpoint endpoint;
    bool leads;
} lanes[THREADS];

/* The threads that have done their share. None stops before all have, so one that got no turn
 * among busy others would hold the case up for good. */
static int satisfied;

/* One tag carries a burst of messages of every protocol, which only order tells apart. */
static void send_burst(struct lane *lane, uint64_t round, unsigned char **bytes, bool is_last) {
    tagwire_request requests[BURST] = {0};
    tagwire_status started[BURST];
    for (int i = 0; i < BURST; i++) {
        uint64_t label = 2 * (round * BURST + i) + is_last;
        memcpy(bytes[i] + SIZES[i] - sizeof label, &label, sizeof label);
        started[i] = tagwire_send(lane->worker, lane->endpoint, KEY(lane - lanes), bytes[i],
                                  SIZES[i], &requests[i]);
    }
    for (int i = 0; i < BURST; i++)
        OK(started[i] > 0 ? tagwire_request_wait(lane->worker, &requests[i], PATIENCE)
                          : started[i]);
}

static bool receive_burst(struct lane *lane, uint64_t round, unsigned char **sent,
                          unsigned char *in) {
    uint64_t label = 0;
    for (int i = 0; i < BURST; i++) {
        tagwire_result got;
        tagwire_selector *selector = FROM(i % 2 ? lane->endpoint : 0, lane - lanes);
        OK(tagwire_receive_blocking(lane->worker, selector, in, MIB, PATIENCE, &got));
        CHECK(got.length == SIZES[i] && !memcmp(in, sent[i], SIZES[i] - sizeof label));
        memcpy(&label, in + SIZES[i] - sizeof label, sizeof label);
        CHECK(label / 2 == round * BURST + i);
    }
    return label % 2;
}

static void *work(void *argument) {
    struct lane *lane = argument;
    unsigned char *out[BURST], *in = blank(MIB);
    for (int i = 0; i < BURST; i++) out[i] = pattern((lane - lanes) * BURST + i, SIZES[i]);
    bool is_last = false;
    for (int round = 0; !is_last; round++) {
        if (round == (getenv("UNDER") ? 3 : repeats(30, 3000)))
            __atomic_add_fetch(&satisfied, 1, __ATOMIC_RELAXED);
        if (lane->leads)
            send_burst(lane, round, out, __atomic_load_n(&satisfied, __ATOMIC_RELAXED) == THREADS);
        is_last = receive_burst(lane, round, out, in);
        if (!lane->leads) send_burst(lane, round, out, is_last);
    }
    return NULL;
}

static bool shares_a_worker;

static void take_part(struct peer other, bool leads) {
    tagwire_worker *main_worker = worker;
    for (int i = 0; i < THREADS; i++) {
        if (shares_a_worker && i > 0) {
            lanes[i] = lanes[0];
            continue;
        }
        worker = new_worker_with("threads", shares_a_worker ? TAGWIRE_WORKER_THREAD_SAFE : 0);
        tagwire_endpoint endpoint = meet(other.pid, other.channel).endpoint;
        lanes[i] = (struct lane){.worker = worker, .endpoint = endpoint, .leads = leads};
    }
    worker = main_worker;
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&lanes[i].thread, NULL, work, &lanes[i]) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(lanes[i].thread, NULL) == 0);
    for (int i = 0; i < (shares_a_worker ? 1 : THREADS); i++)
        tagwire_worker_destroy(lanes[i].worker);
}

static void follow(struct peer leader) { take_part(leader, false); }

static void eight_threads(bool on_one_worker) {
    shares_a_worker = on_one_worker;
    struct peer follower = spawn("follower", follow);
    take_part(follower, true);
    join(follower);
}

static void *count_turn(void *status) {
    cpu_set_t before, after;
    CHECK(sched_getaffinity(0, sizeof before, &before) == 0);
    *(int *)status = tagwire_worker_progress(worker);
    CHECK(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
    return NULL;
}

/* By then the first thread enters the worker with no atomic operation, and a second has to fence
 * it. */
static void a_second_thread_enters_after_a_filter(unsigned also_refused, tagwire_status expected) {
    skip_under("qemu", "qemu has no seccomp");
    skip_under("valgrind", "valgrind has no seccomp");
    pthread_t second;
    int status;
    worker = new_worker_with("threads", TAGWIRE_WORKER_THREAD_SAFE);
    take_turns(1000);
    forbid_calls(THIS_THREAD, SYS_membarrier, also_refused);
    CHECK(pthread_create(&second, NULL, count_turn, &status) == 0 &&
          pthread_join(second, NULL) == 0);
    CHECK(status == expected);
    take_turns(1);
}

int main(void) {
    RUN(a_second_thread_enters_after_a_filter(SYS_membarrier, TAGWIRE_OK));
    RUN(a_second_thread_enters_after_a_filter(SYS_sched_setaffinity, TAGWIRE_ERROR_RESOURCE));
    RUN_ON(CMA, REGISTERED, eight_threads(true));
    RUN_ON(CMA, REGISTERED, eight_threads(false));
    RUN_ON(TCP, REGISTERED, eight_threads(true));
    RUN_ON(TCP, REGISTERED, eight_threads(false));
    return failures;
}
