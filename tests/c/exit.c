/* A send that completed arrives although its process ends without destroying its worker. */
#include "rma.h"
#include "usage.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#define PIECE (8 * KIB)
/* The first few frames of a burst are written at once, and the rest are held. */
enum { BURST = 40 };

/* The peers here exit without freeing anything, on purpose. */
const char *__asan_default_options(void) { return "leak_check_at_exit=0"; }

/* Peers inherit these. */
static void (*leave)(int status) = exit;
static bool connects_first;

static void send_burst(struct peer to) {
    unsigned char *bytes = pattern(1, 8);
    for (int i = 0; i < BURST; i++)
        OK(finish(tagwire_send(worker, to.endpoint, KEY(1), bytes, 8, &request), &request));
}

static void receive_many(struct peer from, int count, size_t length) {
    while (count-- > 0) receive_pattern(from, 1, length);
}

static void receive_burst_and_end(struct peer from) {
    tagwire_result result;
    receive_many(from, BURST, 8);
    EXPECT(tagwire_probe(worker, FROM(from.endpoint, 1), PATIENCE, &result, NULL),
           TAGWIRE_ERROR_PEER_LOST);
    join(from);
}

static void burst_and_leave(struct peer parent) {
    if (connects_first) greet(parent);
    send_burst(parent);
    leave(0);
}

static void held_sends_arrive(void (*way)(int), bool connected) {
    leave = way, connects_first = connected;
    struct peer sender = spawn("sender", burst_and_leave);
    if (connected) greet(sender);
    receive_burst_and_end(sender);
}

static struct peer addressee;

static void burst_from_handler(void) { send_burst(addressee); }

static void register_handler(int unused) {
    (void)unused;
    CHECK(atexit(burst_from_handler) == 0);
}

static void greet_and_exit(struct peer parent) {
    greet(addressee = parent);
    exit(0);
}

static void an_exit_handler_may_send(void) {
    struct peer sender = spawn_after(register_handler, 0, "sender", greet_and_exit);
    greet(sender);
    receive_burst_and_end(sender);
}

static int32_t pack_and_exit(void *unused, uint64_t offset, void *into, uint64_t length) {
    (void)unused, (void)offset, (void)into, (void)length;
    exit(0);
}

static void burst_and_exit_in_a_callback(struct peer parent) {
    greet(parent);
    send_burst(parent);
    tagwire_data *data =
        DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS, .length = 8, .pack = pack_and_exit);
    finish(tagwire_send_data(worker, parent.endpoint, KEY(2), data, 0, &request), &request);
    FAIL("%s", "the callback did not run");
}

static void exit_from_a_callback(void) {
    struct peer sender = spawn("sender", burst_and_exit_in_a_callback);
    greet(sender);
    receive_burst_and_end(sender);
}

static void *send_for_ever(void *unused) {
    for (tagwire_request own = {0};;)
        OK(finish(tagwire_send(worker, addressee.endpoint, KEY(2), "more", 4, &own), &own));
    return unused;
}

static void *wait_for_ever(void *unused) {
    idle_for(PATIENCE);
    return unused;
}

static void burst_among_threads(struct peer parent) {
    pthread_t thread;
    worker = new_worker_with("threads", TAGWIRE_WORKER_THREAD_SAFE);
    greet(addressee = meet(parent.pid, parent.channel));
    CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
    CHECK(pthread_create(&thread, NULL, send_for_ever, NULL) == 0);
    usleep(1000);
    send_burst(addressee);
    exit(0);
}

static void other_threads_go_on(void) {
    struct peer sender = spawn("sender", burst_among_threads);
    greet(sender = meet(sender.pid, sender.channel));
    receive_burst_and_end(sender);
}

enum { BACKLOG = 100 };

static void send_backlog_and_leave(struct peer parent) {
    greet(parent);
    nudge(parent);
    await_nudge(parent);
    for (int i = 0; i < BACKLOG; i++) send_pattern(parent, 1, PIECE);
    /* Nothing holds `_exit` back, but a little time lets the bytes go. */
    if (leave == _exit) doze();
    leave(0);
}

/* The sender ends with a message unread, and then gets another. Both reset its connection. */
static void the_receiver_outwaits_the_sender(void (*way)(int)) {
    leave = way;
    struct peer sender = spawn("sender", send_backlog_and_leave);
    greet(sender);
    work_until_nudged(sender);
    send_pattern(sender, 2, 8);
    nudge(sender);
    join(sender);
    tagwire_send(worker, sender.endpoint, KEY(2), "late", 4, NULL);
    receive_many(sender, BACKLOG, PIECE);
}

/* Afterwards this process's kernel takes in too little for a peer that has filled its own. */
static void shrink_receive_buffers(void) {
    for (int descriptor = 0, protocol; descriptor < 1024; descriptor++)
        if (!getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol,
                        &(socklen_t){sizeof protocol}) &&
            protocol == IPPROTO_TCP)
            CHECK(!setsockopt(descriptor, SOL_SOCKET, SO_RCVBUF, &(int){128 * KIB}, sizeof(int)));
}

/* Sends until the kernels of both sides are full, without reading. Gives how many completed. */
static int fill(struct peer to) {
    unsigned char *bytes = pattern(1, PIECE);
    int completed = 0;
    for (int refusals = 0; refusals < 10;) {
        if (tagwire_send(worker, to.endpoint, KEY(1), bytes, PIECE, NULL) == TAGWIRE_OK)
            completed++, refusals = 0;
        else
            refusals++, take_turns(1), usleep(1000);
    }
    return completed;
}

static void fill_and_exit(struct peer parent) {
    greet(parent);
    nudge(parent);
    await_nudge(parent);
    int completed = fill(parent);
    /* A forked child owes nothing, and must leave the sockets alone. */
    pid_t child = fork_bound();
    if (child == 0) exit(0);
    CHECK(wait_status(child, 0) == 0);
    CHECK(write(parent.channel, &completed, sizeof completed) == sizeof completed);
    exit(0);
}

static int let_fill(struct peer sender) {
    int completed;
    greet(sender);
    work_until_nudged(sender);
    shrink_receive_buffers();
    nudge(sender);
    CHECK(read(sender.channel, &completed, sizeof completed) == sizeof completed);
    return completed;
}

static int complaints[2];

static void redirect_errors(int to) { CHECK(dup2(to, STDERR_FILENO) == STDERR_FILENO); }

static void a_long_wait_is_reported(void) {
    char line[256] = "";
    CHECK(pipe(complaints) == 0);
    struct peer sender = spawn_after(redirect_errors, complaints[1], "sender", fill_and_exit);
    close(complaints[1]);
    int completed = let_fill(sender);
    send_pattern(sender, 2, KIB);
    CHECK(read(complaints[0], line, sizeof line - 1) > 0);
    CHECK_TEXT(line, "cannot end until parent");
    send_pattern(sender, 2, KIB);
    receive_many(sender, completed, PIECE);
    join(sender);
}

static void a_dead_peer_is_not_waited_for(void) {
    struct peer sender = spawn("sender", fill_and_exit);
    let_fill(sender);
    doze();
    tagwire_worker_destroy(worker);
    worker = NULL;
    join(sender);
}

/* Each rank of a ring fills the way to the next, which reads nothing of it. */
static void fill_the_next_and_exit(struct peer parent) {
    struct peer next = meet(0, parent.channel);
    tagwire_result result;
    send_pattern(next, 2, 0);
    OK(tagwire_receive_blocking(worker, FROM(0, 2), NULL, 0, PATIENCE, &result));
    shrink_receive_buffers();
    nudge(parent);
    await_nudge(parent);
    /* A turn of progress would read what the previous rank sends. */
    for (unsigned char *bytes = blank(PIECE);
         tagwire_send(worker, next.endpoint, KEY(1), bytes, PIECE, NULL) == TAGWIRE_OK;) {
    }
    exit(0);
}

static void ranks_that_owe_each_other_all_exit(int count) {
    struct peer ranks[3];
    char addresses[3][1024];
    ssize_t lengths[3];
    for (int i = 0; i < count; i++) {
        ranks[i] = spawn("rank", fill_the_next_and_exit);
        lengths[i] = read(ranks[i].channel, addresses[i], sizeof *addresses);
    }
    for (int i = 0; i < count; i++)
        CHECK(write(ranks[(i + 1) % count].channel, addresses[i], lengths[i]) > 0);
    for (int i = 0; i < count; i++) await_nudge(ranks[i]);
    for (int i = 0; i < count; i++) nudge(ranks[i]);
    for (int i = 0; i < count; i++) join(ranks[i]);
}

static void send_every_size_and_vanish(struct peer parent) {
    for (size_t length = 0; length <= 16 * KIB; length = 8 * length + 4)
        send_pattern(parent, 1, length);
    _exit(0);
}

/* The connection waits in the listener's queue, with the sender's memory in it. */
static void a_local_sender_may_end_before_it_is_accepted(bool receiver_writes_first) {
    struct peer sender = spawn("sender", send_every_size_and_vanish);
    join(sender);
    if (receiver_writes_first) tagwire_send(worker, sender.endpoint, KEY(2), "late", 4, NULL);
    for (size_t length = 0; length <= 16 * KIB; length = 8 * length + 4)
        receive_pattern(sender, 1, length);
}

static void accept_burst_and_exit(struct peer parent) {
    char place[PLACE_SIZE];
    tagwire_listener listener = listen_on_loopback(place);
    tagwire_client *client;
    CHECK(write(parent.channel, place, sizeof place) == sizeof place);
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL));
    nudge(parent);
    await_nudge(parent);
    OK(tagwire_client_accept(client, worker, &parent.endpoint));
    send_burst(parent);
    exit(0);
}

static void a_server_may_end_before_its_reply_is_read(void) {
    char place[PLACE_SIZE];
    struct peer server = spawn("server", accept_burst_and_exit);
    CHECK(read(server.channel, place, sizeof place) == sizeof place);
    OK(tagwire_endpoint_connect(worker, place, NULL, &server.endpoint));
    work_until_nudged(server);
    nudge(server);
    join(server);
    receive_many(server, BURST, 8);
}

/* The loader takes a copy for another library, which nothing else holds. */
static void *load_a_copy(void) {
    Dl_info found;
    char name[64];
    CHECK(dladdr(tagwire_status_text(TAGWIRE_OK), &found));
    int original = open(found.dli_fname, O_RDONLY), copy = memfd_create("copy", 0);
    while (sendfile(copy, original, NULL, 64 * MIB) > 0) {
    }
    snprintf(name, sizeof name, "/proc/self/fd/%d", copy);
    void *library = dlopen(name, RTLD_NOW);
    CHECK(library);
    return library;
}

#define COPY(function) ((__typeof__(function) *)dlsym(library, #function))

/* The first worker is destroyed with bytes that the second has not read, which a thread takes on.
 */
static void unload_and_exit(struct peer parent) {
    (void)parent;
    void *library = load_a_copy();
    int threads = usage().threads;
    tagwire_context *context;
    tagwire_worker *pair[2];
    tagwire_endpoint endpoint;
    const void *address;
    uint64_t length;
    OK(COPY(tagwire_context_create)(NULL, &context));
    for (int i = 0; i < 2; i++) OK(COPY(tagwire_worker_create)(context, NULL, &pair[i]));
    OK(COPY(tagwire_worker_address)(pair[1], &address, &length));
    OK(COPY(tagwire_endpoint_open)(pair[0], address, length, &endpoint));
    unsigned char *bytes = blank(PIECE);
    while (COPY(tagwire_send)(pair[0], endpoint, KEY(1), bytes, PIECE, NULL) != TAGWIRE_OK)
        for (int i = 0; i < 2; i++) CHECK(COPY(tagwire_worker_progress)(pair[i]) >= 0);
    while (COPY(tagwire_send)(pair[0], endpoint, KEY(1), bytes, PIECE, NULL) == TAGWIRE_OK) {
    }
    for (int i = 0; i < 2; i++) COPY(tagwire_worker_destroy)(pair[i]);
    COPY(tagwire_context_destroy)(context);
    CHECK(dlclose(library) == 0);
    for (uint64_t end = now() + PATIENCE; usage().threads > threads; usleep(1000))
        CHECK(now() < end);
    leave(0);
}

static void the_library_can_be_unloaded(void (*way)(int)) {
    leave = way;
    join(spawn("host", unload_and_exit));
}

int main(void) {
    use(TCP, REGISTERED);
    START(a_long_wait_is_reported());
    RUN(held_sends_arrive(exit, true));
    RUN(held_sends_arrive(exit, false));
    RUN(held_sends_arrive(quick_exit, true));
    RUN(an_exit_handler_may_send());
    RUN(exit_from_a_callback());
    RUN(other_threads_go_on());
    RUN(the_receiver_outwaits_the_sender(exit));
    RUN(the_receiver_outwaits_the_sender(_exit));
    RUN(a_dead_peer_is_not_waited_for());
    RUN(ranks_that_owe_each_other_all_exit(2));
    RUN(ranks_that_owe_each_other_all_exit(3));
    RUN(a_server_may_end_before_its_reply_is_read());
    RUN(the_library_can_be_unloaded(exit));
    RUN(the_library_can_be_unloaded(quick_exit));
    use(CMA, REGISTERED);
    RUN(a_local_sender_may_end_before_it_is_accepted(false));
    RUN(a_local_sender_may_end_before_it_is_accepted(true));
    RUN(a_server_may_end_before_its_reply_is_read());
    finish_started();
    return failures != 0;
}
