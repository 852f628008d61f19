/* Listeners and their clients, on the default transports and on TCP alone. */
#include "tcp.h"

#include <dirent.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/resource.h>

static tagwire_listener listener;
static char place[64];
static const char *secret;

static void listen_at(const char *address) {
    worker = worker ? worker : new_worker("server");
    OK(tagwire_listener_open(worker, address, secret, &listener));
    OK(tagwire_listener_address(worker, listener, place, sizeof place));
}

static int port(void) { return atoi(strrchr(place, ':') + 1); }

/* Like spawn, but the two share no addresses. */
static struct peer launch(void (*body)(struct peer parent)) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    pid_t child = fork_bound();
    close(ends[child != 0]);
    if (child == 0) {
        worker = new_worker("child");
        body((struct peer){getppid(), ends[1], 0});
        tagwire_worker_destroy(worker);
        _exit(0);
    }
    return (struct peer){child, ends[0], 0};
}

static struct peer dial(uint64_t id) {
    struct peer server = {0};
    tagwire_connect_options options = {sizeof options, id, &id, sizeof id, secret};
    OK(tagwire_endpoint_connect(worker, place, &options, &server.endpoint));
    return server;
}

static struct peer admit(uint64_t *id) {
    struct peer peer = {0};
    tagwire_client *client;
    tagwire_client_info info;
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, &info));
    CHECK(info.data_length == 8 && memcmp(info.data, &info.client_id, 8) == 0);
    CHECK_TEXT(info.address, "127.0.0.1:");
    if (id) *id = info.client_id;
    OK(tagwire_client_accept(client, worker, &peer.endpoint));
    return peer;
}

static void slay(struct peer peer) {
    CHECK(kill(peer.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(peer.pid, 0)));
}

static void work_and_join(struct peer child) {
    work_until_readable(child.channel);
    join(child);
}

static int descriptors(void) {
    int count = 0;
    DIR *list = opendir("/proc/self/fd");
    CHECK(list);
    while (readdir(list)) count++;
    closedir(list);
    return count - 3; /* The two dot entries, and the listing itself. */
}

static int shared_mappings(void) {
    int count = 0;
    char line[1024], mode[8];
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        count += sscanf(line, "%*s %7s", mode) == 1 && mode[3] == 's';
    fclose(maps);
    return count;
}

static bool limit_descriptors(rlim_t count) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = count;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

/* Many clients */

enum { CROWD = 1000, GROUPS = 4, GROUP = CROWD / GROUPS };
static int first_id;

static void call_in_a_group(struct peer parent) {
    struct peer servers[GROUP];
    for (int i = 0; i < GROUP; i++) servers[i] = dial(first_id + i);
    for (int i = 0; i < GROUP; i++) {
        receive_pattern(servers[i], first_id + i, 64);
        send_pattern(servers[i], first_id + i, 64);
    }
    work_until_nudged(parent);
}

static void holds_a_thousand_clients(void) {
    static struct peer clients[CROWD];
    struct peer groups[GROUPS];
    if (!limit_descriptors(4 * CROWD)) skip("the hard descriptor limit is too low");
    listen_at("127.0.0.1:0");
    for (int i = 0; i < GROUPS; i++, first_id += GROUP) groups[i] = launch(call_in_a_group);
    for (int i = 0; i < CROWD; i++) {
        uint64_t id;
        struct peer client = admit(&id);
        CHECK(id < CROWD && !clients[id].endpoint);
        clients[id] = client;
    }
    for (int id = 0; id < CROWD; id++) send_pattern(clients[id], id, 64);
    for (int id = 0; id < CROWD; id++) receive_pattern(clients[id], id, 64);
    for (int i = 0; i < GROUPS; i++) {
        nudge(groups[i]);
        work_and_join(groups[i]);
    }
}

enum { SEATED = 12, QUEUED = 4 };

static void call_in_two_waves(struct peer parent) {
    struct peer seated[SEATED], queued[QUEUED];
    for (int i = 0; i < SEATED; i++) greet(seated[i] = dial(i));
    work_until_nudged(parent);
    for (int i = 0; i < QUEUED; i++) queued[i] = dial(i);
    respond(seated[0]);
    for (int i = 1; i < SEATED; i++)
        OK(tagwire_endpoint_disconnect(worker, seated[i].endpoint, PATIENCE));
    for (int i = 0; i < QUEUED; i++) greet(queued[i]);
    work_until_nudged(parent);
}

static void serves_on_at_the_descriptor_limit(void) {
    NEED_DESCRIPTOR_LIMITS();
    struct peer seated[SEATED], queued[QUEUED];
    tagwire_client *client;
    listen_at("127.0.0.1:0");
    struct peer child = launch(call_in_two_waves);
    int before = descriptors();
    for (int i = 0; i < SEATED; i++) greet(seated[i] = admit(NULL));
    idle_for(DOZE);
    int own = descriptors(), hoard[32], held = 0;
    CHECK(limit_descriptors(own + 2 * SEATED));
    while (held < (int)COUNT(hoard) && (hoard[held] = dup(child.channel)) >= 0) held++;
    nudge(child);
    REFUSED(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL),
            TAGWIRE_ERROR_RESOURCE, "descriptor");
    converse(seated[0]);
    for (int i = 1; i < SEATED; i++) {
        tagwire_result result;
        EXPECT(tagwire_probe(worker, FROM(seated[i].endpoint, 1), PATIENCE, &result, NULL),
               TAGWIRE_ERROR_CLOSED);
        OK(tagwire_endpoint_close(worker, seated[i].endpoint));
    }
    /* Clients on shared memory held no descriptors, so the program has to free some of its own. */
    if (!strncmp(path_to(seated[0]), "shm", 3)) {
        CHECK(own == before);
        for (int i = 1; i < SEATED; i++) close(hoard[--held]);
    }
    for (int taken = 0, tries = 0; taken < QUEUED; tries++) {
        tagwire_client_info info;
        tagwire_status status = tagwire_listener_next(worker, listener, PATIENCE, &client, &info);
        if (status == TAGWIRE_ERROR_RESOURCE && tries < 100) {
            idle_for(10 * MILLISECOND);
            continue;
        }
        OK(status);
        CHECK(info.client_id < QUEUED);
        tagwire_endpoint *endpoint = &queued[info.client_id].endpoint;
        OK(tagwire_client_accept(client, worker, endpoint));
        taken++;
    }
    for (int i = 0; i < QUEUED; i++) greet(queued[i]);
    nudge(child);
    work_and_join(child);
}

/* Deaths */

static void serve_until_killed(struct peer parent) {
    listen_at(place);
    CHECK(write(parent.channel, place, sizeof place) == sizeof place);
    respond(admit(NULL));
    work_until_nudged(parent);
}

static void slay_with_requests_pending(struct peer child, struct peer peer) {
    struct transfer send, receive;
    start_send(&send, peer, 1, OVERFLOWING / 8);
    start_receive(&receive, peer, 2, 8);
    slay(child);
    EXPECT(outcome(&send), TAGWIRE_ERROR_PEER_LOST);
    EXPECT(outcome(&receive), TAGWIRE_ERROR_PEER_LOST);
}

static void killed_server_restarts_on_its_port(void) {
    strcpy(place, "127.0.0.1:0");
    worker = new_worker("client");
    for (int life = 0; life < 2; life++) {
        struct peer child = launch(serve_until_killed);
        CHECK(read(child.channel, place, sizeof place) == sizeof place);
        struct peer server = dial(life);
        converse(server);
        slay_with_requests_pending(child, server);
    }
}

static void respond_and_stay(struct peer parent) {
    struct peer server = dial(1);
    respond(server);
    work_until_nudged(parent);
    send_pattern(server, 3, 8);
}

static void killed_client_fails_alone(void) {
    struct transfer spared;
    listen_at("127.0.0.1:0");
    struct peer victim = launch(respond_and_stay), lost = admit(NULL);
    struct peer other = launch(respond_and_stay), kept = admit(NULL);
    converse(lost);
    converse(kept);
    start_receive(&spared, kept, 3, 8);
    slay_with_requests_pending(victim, lost);
    PENDING(tagwire_request_status(&spared.request));
    nudge(other);
    OK(outcome(&spared));
    work_and_join(other);
}

/* Strays */

static int stray(void) {
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(descriptor, LOOPBACK(port())) == 0);
    return descriptor;
}

static void call_wrongly_then_rightly(struct peer parent) {
    const char *right = secret, *wrong[] = {"another", NULL};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        secret = wrong[i];
        REFUSED(tagwire_endpoint_wait(worker, dial(9).endpoint, PATIENCE), TAGWIRE_ERROR_REJECTED,
                "secret");
    }
    secret = right;
    respond_and_stay(parent);
}

static void strays_do_not_disturb(void) {
    static const char http[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    tagwire_client *none;
    uint64_t id;
    secret = "open sesame";
    listen_at("127.0.0.1:0");
    stray();
    close(stray());
    CHECK(write(stray(), http, strlen(http)) > 0);
    struct peer child = launch(call_wrongly_then_rightly), client = admit(&id);
    CHECK(id == 1);
    converse(client);
    EXPECT(tagwire_listener_next(worker, listener, DOZE, &none, NULL), TAGWIRE_ERROR_TIMED_OUT);
    nudge(child);
    receive_pattern(client, 3, 8);
    work_and_join(child);
}

static int busy_server;

static void call_a_busy_server(struct peer parent) {
    close(busy_server);
    respond_and_stay(parent);
}

/* A bare socket acts as a listener that drops its oldest silent clients because many call. */
static void a_client_that_is_crowded_out_calls_again(void) {
    struct timeval patience = {.tv_sec = PATIENCE / SECOND};
    struct sockaddr_in at;
    busy_server = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!setsockopt(busy_server, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience));
    CHECK(!setsockopt(busy_server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK(!bind(busy_server, LOOPBACK(0)) && !listen(busy_server, 8));
    CHECK(!getsockname(busy_server, (struct sockaddr *)&at, &(socklen_t){sizeof at}));
    snprintf(place, sizeof place, "127.0.0.1:%d", ntohs(at.sin_port));
    struct peer child = launch(call_a_busy_server);
    for (int dropped = 0; dropped < 40; dropped++) CHECK(!close(accept(busy_server, NULL, NULL)));
    stop(child);
    close(busy_server);
    listen_at(place);
    resume(child);
    struct peer client = admit(NULL);
    converse(client);
    nudge(child);
    receive_pattern(client, 3, 8);
    work_and_join(child);
}

/* An event loop. Each side pauses, so that the server is asleep when something happens. */

static const size_t ACTIVE[] = {16, 2 * MIB};
static struct counted payload;
static unsigned char *picked;
static int handled;
static _Atomic int woken;

static void send_everything(struct peer parent) {
    tagwire_request request = {0};
    doze();
    tagwire_endpoint to = dial(1).endpoint;
    OK(tagwire_endpoint_wait(worker, to, PATIENCE));
    for (size_t i = 0; i < COUNT(ACTIVE); i++) {
        doze();
        tagwire_data *data = DATA(.start = pattern(i, ACTIVE[i]), .length = ACTIVE[i]);
        OK(finish(tagwire_active_send(worker, to, 7, &i, sizeof i, data, &request), &request));
    }
    idle_for(DOZE);
    OK(finish(tagwire_stream_send(worker, to, pattern(5, 3 * MIB), 3 * MIB, &request), &request));
    work_until_nudged(parent);
}

static void handle(void *count, const tagwire_active_message *message) {
    size_t index = (*(int *)count)++;
    CHECK(message->header_length == sizeof index && !memcmp(message->header, &index, sizeof index));
    CHECK(message->length == ACTIVE[index] && !message->message == (index == 0));
    if (!message->message) {
        check_pattern(message->data, index, message->length);
        return;
    }
    payload = COUNTED;
    picked = blank(message->length);
    tagwire_data *data = DATA(.start = picked, .length = message->length);
    tagwire_status status =
        tagwire_receive_message(worker, message->message, data, &payload.request);
    CHECK(status >= 0);
    payload.completions += status == TAGWIRE_OK;
}

static void *wake_later(void *unused) {
    doze();
    woken = 1;
    OK(tagwire_worker_wake(worker));
    return unused;
}

#define LOOP_UNTIL(poller, condition)                                                            \
    for (uint64_t end = now() + PATIENCE; take_turns(1), !(condition);) {                        \
        tagwire_status armed = tagwire_worker_arm(worker);                                       \
        CHECK(armed >= 0 && now() < end);                                                        \
        if (armed == TAGWIRE_OK)                                                                 \
            CHECK(epoll_wait(poller, &(struct epoll_event){0}, 1, PATIENCE / MILLISECOND) == 1); \
    }

static void epoll_loop_serves(void) {
    int32_t descriptor, poller = epoll_create1(0);
    tagwire_client *client;
    tagwire_endpoint from;
    tagwire_request stream = {0};
    pthread_t thread;
    listen_at("127.0.0.1:0");
    struct peer child = launch(send_everything);
    OK(tagwire_active_set_handler(worker, 7, handle, &handled));
    OK(tagwire_worker_descriptor(worker, &descriptor));
    CHECK(!epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}));
    LOOP_UNTIL(poller, tagwire_listener_next(worker, listener, 0, &client, NULL) == TAGWIRE_OK);
    OK(tagwire_client_accept(client, worker, &from));
    unsigned char *bytes = blank(3 * MIB);
    PENDING(tagwire_stream_receive(worker, from, bytes, 3 * MIB, TAGWIRE_STREAM_WAIT_ALL, &stream));
    LOOP_UNTIL(poller, payload.completions);
    OK(payload.request.result.status);
    check_pattern(picked, 1, ACTIVE[1]);
    LOOP_UNTIL(poller, tagwire_request_status(&stream) != TAGWIRE_PENDING);
    OK(stream.result.status);
    check_pattern(bytes, 5, 3 * MIB);
    CHECK(pthread_create(&thread, NULL, wake_later, NULL) == 0);
    LOOP_UNTIL(poller, woken);
    CHECK(pthread_join(thread, NULL) == 0);
    nudge(child);
    work_and_join(child);
}

/* Disconnecting */

static void send_and_disconnect(struct peer parent) {
    (void)parent;
    tagwire_request request = {0};
    tagwire_endpoint to = dial(1).endpoint;
    PENDING(tagwire_stream_send(worker, to, pattern(5, 3 * MIB), 3 * MIB, &request));
    OK(tagwire_endpoint_disconnect(worker, to, PATIENCE));
    OK(tagwire_request_status(&request));
}

static void orderly_disconnect_delivers(void) {
    tagwire_request request = {0};
    unsigned char *bytes = blank(4 * MIB);
    listen_at("127.0.0.1:0");
    struct peer child = launch(send_and_disconnect);
    tagwire_endpoint from = admit(NULL).endpoint;
    EXPECT(finish(tagwire_stream_receive(worker, from, bytes, 4 * MIB, TAGWIRE_STREAM_WAIT_ALL,
                                         &request),
                  &request),
           TAGWIRE_ERROR_CLOSED);
    CHECK(request.result.length == 3 * MIB);
    check_pattern(bytes, 5, 3 * MIB);
    work_and_join(child);
}

static void compute_then_find_it_closed(struct peer parent) {
    struct transfer receive;
    struct peer server = dial(1);
    greet(server);
    start_receive(&receive, server, 2, 8);
    nudge(parent);
    await_nudge(parent);
    tagwire_status status = outcome(&receive);
    CHECK(status == TAGWIRE_ERROR_CLOSED || status == TAGWIRE_ERROR_PEER_LOST);
}

static void forced_disconnect(uint64_t limit) {
    struct transfer send, receive;
    listen_at("127.0.0.1:0");
    struct peer child = launch(compute_then_find_it_closed), client = admit(NULL);
    greet(client);
    work_until_nudged(child);
    start_send(&send, client, 1, 4 * MIB);
    start_receive(&receive, client, 2, 8);
    EXPECT(tagwire_endpoint_disconnect(worker, client.endpoint, limit),
           limit ? TAGWIRE_ERROR_TIMED_OUT : TAGWIRE_OK);
    EXPECT(outcome(&send), TAGWIRE_ERROR_CLOSED);
    EXPECT(outcome(&receive), TAGWIRE_ERROR_CLOSED);
    nudge(child);
    work_and_join(child);
}

/* The first cycles settle what is allocated once. */
static void cycle(struct peer other, bool as_server) {
    int files = 0, mappings = 0;
    for (int round = 0; round < 60; round++) {
        if (round == 4) {
            idle_for(3 * DOZE);
            files = descriptors(), mappings = shared_mappings();
            nudge(other);
            await_nudge(other);
        }
        tagwire_result result;
        struct peer peer = as_server ? admit(NULL) : dial(round);
        if (round % 2 == as_server) {
            receive_pattern(peer, 1, 8);
            OK(tagwire_endpoint_disconnect(worker, peer.endpoint, round & 2 ? PATIENCE : 0));
        } else {
            send_pattern(peer, 1, 8);
            tagwire_status end =
                tagwire_probe(worker, FROM(peer.endpoint, 2), PATIENCE, &result, NULL);
            CHECK(end == TAGWIRE_ERROR_CLOSED || (end == TAGWIRE_ERROR_PEER_LOST && !(round & 2)));
        }
        OK(tagwire_endpoint_close(worker, peer.endpoint));
    }
    for (int tries = 0; descriptors() > files || shared_mappings() > mappings; tries++) {
        if (tries == 40)
            FAIL("%d descriptors and %d mappings became %d and %d", files, mappings, descriptors(),
                 shared_mappings());
        idle_for(DOZE);
    }
    nudge(other);
    work_until_nudged(other);
}

static void cycle_as_client(struct peer parent) { cycle(parent, false); }

static void cycles_leak_nothing(void) {
    listen_at("127.0.0.1:0");
    struct peer child = launch(cycle_as_client);
    cycle(child, true);
    join(child);
}

#define INVALID(call, explanation) REFUSED(call, TAGWIRE_ERROR_INVALID_ARGUMENT, explanation)

static void bad_input_is_explained(void) {
    static char big[1025];
    const char *malformed[] = {"", "127.0.0.1", "127.0.0.1:65536", "127.0.0.1:x", "[::1", NULL};
    tagwire_listener other;
    tagwire_client *client;
    tagwire_endpoint to;
    tagwire_request request = {0};
    listen_at("127.0.0.1:0");
    for (size_t i = 0; i < COUNT(malformed); i++) {
        INVALID(tagwire_listener_open(worker, malformed[i], NULL, &other), "address");
        INVALID(tagwire_endpoint_connect(worker, malformed[i], NULL, &to), "address");
    }
    REFUSED(tagwire_listener_open(worker, place, NULL, &other), TAGWIRE_ERROR_RESOURCE, place);
    INVALID(tagwire_listener_open(NULL, place, NULL, &other), "null");
    INVALID(tagwire_listener_open(worker, "127.0.0.1:0", NULL, NULL), "null");
    INVALID(tagwire_listener_address(worker, listener, NULL, 8), "null");
    INVALID(tagwire_listener_next(worker, listener, 0, NULL, NULL), "null");
    INVALID(tagwire_client_accept(NULL, worker, &to), "null");
    INVALID(tagwire_endpoint_connect(worker, place, NULL, NULL), "null");
    INVALID(tagwire_worker_descriptor(worker, NULL), "null");
    INVALID(tagwire_worker_arm(NULL), "null");
    INVALID(tagwire_endpoint_wait(worker, 0, 0), "endpoint");
    INVALID(tagwire_endpoint_disconnect(worker, 0, 0), "endpoint");
    tagwire_client_reject(NULL, NULL);
    tagwire_connect_options options = {.size = sizeof options, .data = big, .data_length = 257};
    INVALID(tagwire_endpoint_connect(worker, place, &options, &to), "256");
    options.data = NULL, options.data_length = 8;
    INVALID(tagwire_endpoint_connect(worker, place, &options, &to), "null");

    to = dial(1).endpoint;
    INVALID(tagwire_active_send(worker, to, 1, big, 1025, DATA(.length = 0), &request), "header");
    INVALID(tagwire_active_send(worker, to, 1, NULL, 8, DATA(.length = 0), &request), "null");
    INVALID(tagwire_active_send(worker, to, 1, big, 8, NULL, &request), "null");
    INVALID(tagwire_stream_send(worker, to, NULL, 8, &request), "null");
    INVALID(tagwire_stream_send(worker, to, big, 8, NULL), "null");
    INVALID(tagwire_stream_receive(worker, to, big, 8, 64, &request), "flag");
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL));
    tagwire_client_reject(client, "not today");
    REFUSED(tagwire_endpoint_wait(worker, to, PATIENCE), TAGWIRE_ERROR_REJECTED, "not today");
    OK(tagwire_listener_close(worker, listener));
    INVALID(tagwire_listener_next(worker, listener, 0, &client, NULL), "listener");
}

/* Awkward moments */

static void ask_then_compute(struct peer parent) {
    struct peer server = dial(1);
    work_until_nudged(parent);
    nudge(parent);
    await_nudge(parent);
    receive_pattern(server, 1, 8);
}

static void last_words_of_a_server_arrive(void) {
    tagwire_client *client;
    struct peer peer;
    listen_at("127.0.0.1:0");
    struct peer child = launch(ask_then_compute);
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL));
    nudge(child);
    await_nudge(child);
    OK(tagwire_client_accept(client, worker, &peer.endpoint));
    send_pattern(peer, 1, 8);
    tagwire_worker_destroy(worker);
    worker = NULL;
    nudge(child);
    join(child);
}

static void ask_then_give_up(struct peer parent) {
    tagwire_endpoint to = dial(1).endpoint;
    work_until_nudged(parent);
    OK(tagwire_endpoint_disconnect(worker, to, 0));
    OK(tagwire_endpoint_close(worker, to));
    nudge(parent);
    work_until_nudged(parent);
}

static void client_that_gave_up_is_lost(void) {
    tagwire_client *client;
    tagwire_endpoint from;
    tagwire_result result;
    listen_at("127.0.0.1:0");
    struct peer child = launch(ask_then_give_up);
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL));
    nudge(child);
    await_nudge(child);
    tagwire_status status = tagwire_client_accept(client, worker, &from);
    if (status == TAGWIRE_OK)
        status = tagwire_probe(worker, FROM(from, 1), 3 * SECOND, &result, NULL);
    CHECK(status == TAGWIRE_ERROR_PEER_LOST || status == TAGWIRE_ERROR_CLOSED);
    nudge(child);
    work_and_join(child);
}

static void closing_the_listener_ends_its_shortage(void) {
    listen_at("127.0.0.1:0");
    int queued = stray();
    CHECK(limit_descriptors(descriptors() + 8));
    while (dup(queued) >= 0) {
    }
    idle_for(DOZE);
    CHECK(limit_descriptors(256));
    OK(tagwire_listener_close(worker, listener));
    idle_for(2500 * MILLISECOND);
}

static void queue_a_call_and_answer_late(struct peer parent) {
    struct peer server = dial(1);
    greet(server);
    work_until_nudged(parent);
    dial(2);
    idle_for(2500 * MILLISECOND);
    send_pattern(server, 1, 8);
}

static void queued_client_does_not_fail_a_receive(void) {
    listen_at("127.0.0.1:0");
    struct peer child = launch(queue_a_call_and_answer_late), client = admit(NULL);
    greet(client);
    idle_for(DOZE);
    CHECK(limit_descriptors(descriptors() + 8));
    while (dup(child.channel) >= 0) {
    }
    nudge(child);
    receive_pattern(client, 1, 8);
    join(child);
}

static void run_cases(void) {
    START(holds_a_thousand_clients());
    START(serves_on_at_the_descriptor_limit());
    START(killed_server_restarts_on_its_port());
    START(killed_client_fails_alone());
    START(strays_do_not_disturb());
    START(a_client_that_is_crowded_out_calls_again());
    START(epoll_loop_serves());
    START(orderly_disconnect_delivers());
    START(forced_disconnect(0));
    START(forced_disconnect(DOZE));
    START(cycles_leak_nothing());
    START(bad_input_is_explained());
    START(last_words_of_a_server_arrive());
    START(client_that_gave_up_is_lost());
    START(closing_the_listener_ends_its_shortage());
    START(queued_client_does_not_fail_a_receive());
    finish_started();
}

int main(void) {
    set("TAGWIRE_DEVICES", "lo");
    puts("default transports");
    run_cases();
    int failed_by_default = failures;
    failures = 0;
    use_tcp_on_loopback();
    puts("tcp,self");
    run_cases();
    return failed_by_default + failures != 0;
}
