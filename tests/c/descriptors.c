/* Descriptors: none passes to another program or takes a standard stream's number, and running out
 * of them loses nothing and tells both sides. */
#include "rma.h"
#include "hidden.h"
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
    for (int stream = 0; stream < 3; stream++) close(stream);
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
    for (int stream = 0; stream < 3; stream++) CHECK(dup(parent.channel) == stream);
}

static void closed_streams_stay_closed(void) {
    struct peer peer = spawn_after(close_streams, 0, "peer", work_without_streams);
    offer(peer, expose(MIB).region);
    put_and_get(take_offer(peer), 0, 2, MIB);
    converse(peer);
    join(peer);
}

static int hoard[LIMIT], held;

static void give_back(int count) {
    for (; count > 0 && held > 0; count--) close(hoard[--held]);
}

static void set_limit(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = LIMIT;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

static void run_out(int spare) {
    set_limit();
    while (held < LIMIT && (hoard[held] = dup(STDERR_FILENO)) >= 0) held++;
    give_back(spare);
}

/* A worker made after this has its reserve above the limit, where giving that up gains nothing. */
static void spoil_the_reserve(int unused) {
    (void)unused;
    while (held < LIMIT && (hoard[held] = dup(STDERR_FILENO)) < LIMIT) held++;
}

#define NAMES_THE_LIMIT(call)                                   \
    do {                                                        \
        REFUSED(call, TAGWIRE_ERROR_RESOURCE, "RLIMIT_NOFILE"); \
        CHECK_TEXT(tagwire_last_error(), " 256");               \
        CHECK_TEXT(tagwire_last_error(), "ulimit -n");          \
    } while (0)

static void send_and_leave(struct peer parent) { send_pattern(parent, 1, 8); }

static void send_and_respond(struct peer parent) {
    send_pattern(parent, 1, 8);
    nudge(parent);
    respond(parent);
}

static void offer_and_serve_with_none(struct peer origin) {
    struct exposed it = expose(MIB);
    run_out(0);
    offer(origin, it.region);
    await_nudge(origin);
}

/* The reserve is enough for a local connection and a mapping, by either route. */
static void shared_memory_needs_none_to_spare(bool are_hidden) {
    void *pointer;
    NEED_DESCRIPTOR_LIMITS();
    use(SHM, ALLOCATED);
    if (are_hidden) drop_privileges(), set_hidden(true);
    struct peer sender = spawn("sender", send_and_respond);
    struct peer target = spawn("target", offer_and_serve_with_none);
    await_nudge(sender);
    run_out(0);
    receive_pattern(sender, 1, 8);
    converse(sender);
    tagwire_remote remote = take_offer(target);
    OK(tagwire_remote_pointer(worker, remote, PATIENCE, &pointer));
    CHECK(pointer);
    put_and_get(remote, 0, 1, MIB);
    join(sender);
    dismiss(target);
    give_back(LIMIT);
    if (are_hidden) set_hidden(false);
}

/* The sender has to use the socket. With none to spare its connection cannot be taken, and with one
 * the memory that it brings. */
static void running_out_loses_nothing(int spare, bool sender_stays) {
    NEED_DESCRIPTOR_LIMITS();
    drop_privileges();
    set_hidden(true);
    spoil_the_reserve(0);
    struct peer sender = spawn("sender", sender_stays ? send_and_respond : send_and_leave);
    sender_stays ? await_nudge(sender) : join(sender);

    run_out(spare);
    unsigned char bytes[8];
    PENDING(tagwire_receive(worker, FROM(0, 1), bytes, 8, &request));
    NAMES_THE_LIMIT(tagwire_request_wait(worker, &request, PATIENCE));
    PENDING(tagwire_request_status(&request));

    give_back(LIMIT);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    check_pattern(bytes, 1, 8);
    if (sender_stays) {
        converse(sender);
        join(sender);
    }
    set_hidden(false);
}

static int errors[2];

/* On shared memory, a peer runs short only if its reserve is of no use. */
static void capture_errors(int spoils_reserve) {
    if (spoils_reserve) spoil_the_reserve(0);
    CHECK(dup2(errors[1], STDERR_FILENO) == STDERR_FILENO);
}

static struct peer spawn_and_capture(const char *name, bool spoils_reserve,
                                     void (*body)(struct peer)) {
    NEED_DESCRIPTOR_LIMITS();
    CHECK(pipe(errors) == 0);
    struct peer peer = spawn_after(capture_errors, spoils_reserve, name, body);
    close(errors[1]);
    return peer;
}

/* It has printed one line, which names the limit. */
static void join_and_check_line(struct peer peer) {
    char text[1024] = "";
    int status = wait_status(peer.pid, 0);
    CHECK(read(errors[0], text, sizeof text - 1) > 0);
    if (status || strchr(text, '\n')[1] || !strstr(text, "RLIMIT_NOFILE"))
        FAIL("the peer printed: %s", text);
}

/* Peers inherit this. */
static enum { POLLS, DESTROYS, EXITS } reaction;

static void run_out_and_react(struct peer parent) {
    tagwire_result result;
    run_out(0);
    nudge(parent);
    if (reaction != POLLS) {
        NAMES_THE_LIMIT(tagwire_probe(worker, FROM(0, 2), PATIENCE, &result, NULL));
        /* With `exit`, a sanitizer's handler would come first, and die for want of descriptors. */
        if (reaction == EXITS) quick_exit(0);
        return;
    }
    char text[512];
    while (tagwire_endpoint_path(worker, parent.endpoint, text, sizeof text) == TAGWIRE_OK)
        take_turns(1), usleep(5000);
    NAMES_THE_LIMIT(tagwire_probe(worker, FROM(parent.endpoint, 2), PATIENCE, &result, NULL));
    if (path != TCP) receive_pattern(parent, 1, 8);
}

/* The peer cannot open this process's file to answer. Where that is hidden, it cannot dial. */
static void both_sides_learn_the_limit(enum path wanted, bool is_hidden, int how) {
    struct transfer send;
    tagwire_result result;
    use(wanted, REGISTERED);
    reaction = how;
    if (is_hidden) drop_privileges();
    struct peer peer = spawn_and_capture("short", path == SHM, run_out_and_react);
    if (is_hidden) set_hidden(true);
    await_nudge(peer);
    start_send(&send, peer, 1, 8);
    NAMES_THE_LIMIT(tagwire_probe(worker, FROM(peer.endpoint, 2), PATIENCE, &result, NULL));
    CHECK_TEXT(tagwire_last_error(), "short");
    EXPECT(outcome(&send), path == TCP ? TAGWIRE_ERROR_RESOURCE : TAGWIRE_OK);
    join_and_check_line(peer);
    if (is_hidden) set_hidden(false);
}

static void run_out_and_dial(struct peer parent) {
    struct transfer send;
    run_out(0);
    start_send(&send, parent, 1, 8);
    NAMES_THE_LIMIT(outcome(&send));
    while (tagwire_request_status(&send.request) == TAGWIRE_PENDING) take_turns(1), usleep(5000);
    NAMES_THE_LIMIT(tagwire_result_explain(worker, &send.request.result));
}

static void a_dialler_gives_up(void) {
    use(TCP, REGISTERED);
    join_and_check_line(spawn_and_capture("dialler", false, run_out_and_dial));
}

static void offer_and_run_out(struct peer origin) {
    struct exposed it = expose(KIB);
    run_out(0);
    offer(origin, it.region);
    await_nudge(origin);
}

static void a_target_outside_the_library_refuses(enum path wanted, bool is_hidden) {
    use(wanted, REGISTERED);
    if (is_hidden) drop_privileges();
    struct peer target = spawn_and_capture("target", path == SHM, offer_and_run_out);
    if (is_hidden) set_hidden(true);
    NAMES_THE_LIMIT(flushed(tagwire_put(worker, take_offer(target), 0, "word", 4, NULL)));
    nudge(target);
    join_and_check_line(target);
    if (is_hidden) set_hidden(false);
}

static void listen_and_run_out(struct peer parent) {
    char place[PLACE_SIZE];
    tagwire_listener listener = listen_on_loopback(place);
    tagwire_client *client;
    run_out(0);
    CHECK(write(parent.channel, place, sizeof place) == sizeof place);
    NAMES_THE_LIMIT(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL));
    while (!is_readable(&parent.channel)) take_turns(1), usleep(5000);
    give_back(LIMIT);
    await_nudge(parent);
    nudge(parent);
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL));
    OK(tagwire_client_accept(client, worker, &parent.endpoint));
    respond(parent);
}

/* There are more clients than descriptors in reserve. */
static void a_listener_refuses_and_goes_on(void) {
    char place[PLACE_SIZE];
    struct peer server = spawn_and_capture("server", false, listen_and_run_out), calls[8];
    CHECK(read(server.channel, place, sizeof place) == sizeof place);
    for (size_t i = 0; i < COUNT(calls); i++)
        OK(tagwire_endpoint_connect(worker, place, NULL, &calls[i].endpoint));
    for (size_t i = 0; i < COUNT(calls); i++)
        NAMES_THE_LIMIT(tagwire_endpoint_wait(worker, calls[i].endpoint, PATIENCE));
    nudge(server);
    await_nudge(server);
    OK(tagwire_endpoint_connect(worker, place, NULL, &calls[0].endpoint));
    converse(calls[0]);
    join_and_check_line(server);
}

/* Puts descriptors in flight until the kernel refuses. Closing the result takes them back. */
static int fill_the_air(void) {
    set_limit();
    int ends[2], files[100] = {0};
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    union {
        char bytes[CMSG_SPACE(sizeof files)];
        struct cmsghdr header;
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof files),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    for (size_t i = 0; i < COUNT(files); i++) files[i] = STDERR_FILENO;
    memcpy(CMSG_DATA(&control.header), files, sizeof files);
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    while (sendmsg(ends[0], &message, 0) == 1) {
    }
    CHECK(errno == ETOOMANYREFS);
    return ends[1];
}

static void send_through_full_air(struct peer parent) {
    struct transfer send;
    int air = fill_the_air();
    await_nudge(parent);
    start_send(&send, parent, 1, 8);
    if (getenv("SOAK")) {
        NAMES_THE_LIMIT(tagwire_request_wait(worker, &send.request, 6 * PATIENCE));
        return;
    }
    idle_for(3 * SECOND);
    close(air);
    end_send(&send);
}

/* The wait is only given up after a minute, which is left to a soak. */
static void too_many_in_flight(void) {
    tagwire_result result;
    use(SHM, REGISTERED);
    drop_privileges();
    struct peer sender = spawn_and_capture("sender", false, send_through_full_air);
    set_hidden(true);
    nudge(sender);
    if (getenv("SOAK"))
        NAMES_THE_LIMIT(
            tagwire_probe(worker, FROM(sender.endpoint, 1), 6 * PATIENCE, &result, NULL));
    else
        receive_pattern(sender, 1, 8);
    join_and_check_line(sender);
    set_hidden(false);
}

/* Whatever the user's other jobs have in flight, peers that see each other in /proc need no more.
 */
static void a_full_air_holds_up_no_other_job(void) {
    void *pointer;
    NEED_DESCRIPTOR_LIMITS();
    use(SHM, ALLOCATED);
    drop_privileges();
    fill_the_air();
    struct peer peer = spawn("peer", respond), target = spawn("target", offer_and_stand_by);
    converse(peer);
    OK(tagwire_remote_pointer(worker, take_offer(target), PATIENCE, &pointer));
    CHECK(pointer);
    join(peer);
    dismiss(target);
}

/* With each number to spare, until there are enough. It does not settle for fewer transports. */
static void a_worker_is_whole_or_names_the_limit(void) {
    NEED_DESCRIPTOR_LIMITS();
    tagwire_context *context;
    set("TAGWIRE_SOCKET_DIR", "/tmp");
    OK(tagwire_context_create(NULL, &context));
    tagwire_status status;
    run_out(0);
    while ((status = tagwire_worker_create(context, NULL, &worker)) != TAGWIRE_OK) {
        NAMES_THE_LIMIT(status);
        give_back(1);
    }
    CHECK(listening_port(AF_INET));
    give_back(LIMIT);
    tagwire_context_destroy(context);
}

int main(void) {
    RUN(all_close_on_exec());
    RUN_ON(CMA, ALLOCATED, closed_streams_stay_closed());
    RUN_ON(TCP, REGISTERED, closed_streams_stay_closed());
    RUN(a_worker_is_whole_or_names_the_limit());
    START(shared_memory_needs_none_to_spare(false));
    START(shared_memory_needs_none_to_spare(true));
    START(running_out_loses_nothing(0, true));
    START(running_out_loses_nothing(1, false));
    for (int how = POLLS; how <= EXITS; how++) {
        START(both_sides_learn_the_limit(SHM, false, how));
        START(both_sides_learn_the_limit(SHM, true, how));
        START(both_sides_learn_the_limit(TCP, false, how));
    }
    START(a_dialler_gives_up());
    START(a_target_outside_the_library_refuses(SHM, false));
    START(a_target_outside_the_library_refuses(SHM, true));
    START(a_target_outside_the_library_refuses(TCP, false));
    START(a_listener_refuses_and_goes_on());
    finish_started();
    /* These run alone, since the user's descriptors in flight count against the others too. */
    RUN(too_many_in_flight());
    RUN(a_full_air_holds_up_no_other_job());
    return failures != 0;
}
