/* Descriptors: none passes to another program or takes a standard stream's number, and running out
 * of them loses nothing. */
#include "rma.h"
#include "usage.h"
#include <pthread.h>
#include <sys/resource.h>

enum { LIMIT = 256 };

/* Connects a second worker in this process to the first, which learns of it from its message. */
static tagwire_worker *new_visitor(tagwire_endpoint *seen_as) {
    tagwire_result result;
    tagwire_worker *visitor = new_worker("visitor");
    OK(tagwire_send(visitor, endpoint_to(visitor, worker), KEY(1), NULL, 0, NULL));
    OK(tagwire_receive_blocking(worker, FROM(0, 1), NULL, 0, PATIENCE, &result));
    *seen_as = result.endpoint;
    OK(tagwire_send(worker, *seen_as, KEY(2), NULL, 0, NULL));
    OK(tagwire_receive_blocking(visitor, FROM(0, 2), NULL, 0, PATIENCE, &result));
    return visitor;
}

static void all_close_on_exec(void) {
    tagwire_endpoint endpoint;
    struct usage before = usage();
    greet((struct peer){.endpoint = alone()});
    tagwire_worker *visitor = new_visitor(&endpoint);
    CHECK(usage().descriptors > before.descriptors && usage().inheritable == before.inheritable);
    tagwire_worker_destroy(visitor);
}

static bool stop_printing;

/* A descriptor that had one of these numbers for only a moment would answer differently. */
static void *print_to_closed_streams(void *unused) {
    while (!__atomic_load_n(&stop_printing, __ATOMIC_RELAXED)) {
        for (int stream = 0; stream < 3; stream++)
            CHECK(write(stream, "text", 4) < 0 && errno == EBADF && read(stream, &unused, 0) < 0);
        usleep(20);
    }
    return unused;
}

static pthread_t printer;

static void close_streams(int unused) {
    (void)unused;
    for (int stream = 0; stream < 3; stream++)
        close(stream);
    CHECK(pthread_create(&printer, NULL, print_to_closed_streams, NULL) == 0);
}

static void work_without_streams(struct peer parent) {
    int32_t descriptor;
    tagwire_listener listener;
    OK(tagwire_worker_descriptor(worker, &descriptor));
    OK(tagwire_listener_open(worker, "localhost:0", NULL, &listener));
    offer(parent, expose(MIB).region);
    put_and_get(take_offer(parent), 0, 1, MIB);
    respond(parent);
    __atomic_store_n(&stop_printing, true, __ATOMIC_RELAXED);
    CHECK(pthread_join(printer, NULL) == 0);
    /* The numbers are still free for the program to open its streams again. */
    for (int stream = 0; stream < 3; stream++)
        CHECK(dup(parent.channel) == stream);
}

static void closed_streams_stay_closed(void) {
    struct peer peer = spawn_after(close_streams, 0, "peer", work_without_streams);
    offer(peer, expose(MIB).region);
    put_and_get(take_offer(peer), 0, 2, MIB);
    converse(peer);
    join(peer);
}

static void send_and_leave(struct peer parent) { send_pattern(parent, 1, 8); }

static void send_and_respond(struct peer parent) {
    send_pattern(parent, 1, 8);
    nudge(parent);
    respond(parent);
}

/* With none to spare the connection cannot be taken; with two, the memory that it brings. */
static void running_out_loses_nothing(int spare, bool sender_stays) {
    NEED_DESCRIPTOR_LIMITS();
    struct peer sender = spawn("sender", sender_stays ? send_and_respond : send_and_leave);
    sender_stays ? await_nudge(sender) : join(sender);

    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = LIMIT;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    int hoard[LIMIT], held = 0;
    while (held < LIMIT && (hoard[held] = dup(STDERR_FILENO)) >= 0)
        held++;
    for (; spare > 0; spare--)
        close(hoard[--held]);

    tagwire_request request = {0};
    unsigned char bytes[8];
    PENDING(tagwire_receive(worker, FROM(0, 1), bytes, 8, &request));
    REFUSED(tagwire_request_wait(worker, &request, PATIENCE), TAGWIRE_ERROR_RESOURCE, "ulimit -n");
    PENDING(tagwire_request_status(&request));

    while (held > 0)
        close(hoard[--held]);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    check_pattern(bytes, 1, 8);
    if (sender_stays) {
        converse(sender);
        join(sender);
    }
}

int main(void) {
    RUN(all_close_on_exec());
    RUN_ON(CMA, ALLOCATED, closed_streams_stay_closed());
    RUN_ON(TCP, REGISTERED, closed_streams_stay_closed());
    RUN(running_out_loses_nothing(0, true));
    RUN(running_out_loses_nothing(2, false));
    return failures;
}
