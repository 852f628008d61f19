/* Listeners, closing, error handlers and sleeping. */
#include "support.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>

static ucp_listener_h listener;
static ucp_listener_attr_t place = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
static in_addr_t listener_ip = INADDR_LOOPBACK;
static void *visitor;

static void note_request(ucp_conn_request_h request, void *slot) { *(void **)slot = request; }

static void note_endpoint(ucp_ep_h ep, void *slot) { *(void **)slot = ep; }

static void start_listening(uint64_t handler) {
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(listener_ip)}};
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | handler,
                                    .sockaddr = {(struct sockaddr *)&any_port, sizeof any_port},
                                    .accept_handler = {note_endpoint, &visitor},
                                    .conn_handler = {note_request, &visitor}};
    ucp_listener_h second;
    FINE(ucp_listener_create(right.worker, &params, &listener));
    FINE(ucp_listener_query(listener, &place));
    params.sockaddr.addr = (struct sockaddr *)&place.sockaddr;
    CHECK(ucp_listener_create(right.worker, &params, &second) == UCS_ERR_BUSY);
    visitor = NULL;
}

static ucp_ep_h call(unsigned flags, struct heard *heard) {
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | flags,
        .sockaddr = {(struct sockaddr *)&place.sockaddr, sizeof(struct sockaddr_in)}};
    return watched(left.worker, params, heard);
}

static void a_client_is_accepted_and_leaves(unsigned close_flags) {
    struct heard at_client = {0}, at_server = {0};
    unsigned char *room = noise(2, LARGE);
    size_t length;
    start_listening(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    ucp_ep_h client = call(UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID, &at_client);
    void *early = ucp_tag_send_nbx(client, noise(1, LARGE), LARGE, 1, PLAIN);
    UNTIL(visitor);
    ucp_conn_request_attr_t who = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                 UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    FINE(ucp_conn_request_query(visitor, &who));
    CHECK(who.client_id == 77 && who.client_address.ss_family == AF_INET);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = visitor};
    ucp_ep_h server = watched(right.worker, params, &at_server);
    ucp_listener_destroy(listener);
    ucp_ep_attr_t ends = {.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    FINE(ucp_ep_query(client, &ends));
    CHECK(memcmp(&ends.remote_sockaddr, &place.sockaddr, sizeof(struct sockaddr_in)) == 0);
    FINE(done(ucp_tag_recv_nbx(right.worker, room, LARGE, 1, EVERY_BIT, PLAIN)));
    CHECK(done(early) == UCS_OK && is_noise(room, 1, LARGE));

    void *reading = ucp_stream_recv_nbx(client, room, 1, &length, PLAIN);
    void *unmatched = ucp_tag_send_sync_nbx(client, "x", 1, 2, PLAIN);
    FINE(done(ucp_ep_close_nbx(client, FLAGS(close_flags))));
    CHECK(done(reading) == UCS_ERR_CANCELED && done(unmatched) == UCS_ERR_CANCELED);
    UNTIL(at_server.calls == 1);
    CHECK(at_server.status == UCS_ERR_CONNECTION_RESET && at_client.calls == 0);
    FINE(done(ucp_ep_close_nb(server, UCP_EP_CLOSE_MODE_FORCE)));
}

static void what_is_sent_before_a_close_arrives(void) {
    struct heard heard = {0};
    unsigned char *room = noise(2, LARGE);
    start_listening(UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
    ucp_ep_h client = call(0, &heard);
    void *received = ucp_tag_recv_nbx(right.worker, room, LARGE, 1, EVERY_BIT, PLAIN);
    void *sent = ucp_tag_send_nbx(client, noise(1, LARGE), LARGE, 1, PLAIN);
    FINE(done(ucp_ep_close_nbx(client, PLAIN)));
    CHECK(done(sent) == UCS_OK && done(received) == UCS_OK && is_noise(room, 1, LARGE));
    ucp_ep_destroy(visitor);
    ucp_listener_destroy(listener);
}

static void an_eager_send_survives_a_close(size_t length) {
    struct heard heard = {0};
    unsigned char *room = noise(2, length);
    start_listening(UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
    ucp_ep_h client = call(0, &heard);
    void *sent = ucp_tag_send_nbx(client, noise(1, length), length, 1, PLAIN);
    FINE(done(ucp_ep_close_nbx(client, PLAIN)));
    FINE(done(sent));
    FINE(done(ucp_tag_recv_nbx(right.worker, room, length, 1, EVERY_BIT, PLAIN)));
    CHECK(is_noise(room, 1, length));
    ucp_ep_destroy(visitor);
    ucp_listener_destroy(listener);
}

static void a_worker_is_its_own_client(void) {
    struct heard heard = {0};
    char byte;
    size_t length;
    start_listening(UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
    ucp_worker_h other = left.worker;
    left.worker = right.worker;
    ucp_ep_h client = call(UCP_EP_PARAMS_FLAGS_NO_LOOPBACK, &heard);
    left.worker = other;
    FINE(done(ucp_stream_send_nbx(client, "x", 1, PLAIN)));
    UNTIL(visitor);
    FINE(done(ucp_stream_recv_nbx(visitor, &byte, 1, &length, PLAIN)));
    CHECK(byte == 'x');
    ucp_listener_destroy(listener);
}

static ucp_ep_attr_t ends_of(ucp_ep_h ep) {
    ucp_ep_attr_t ends = {.field_mask =
                              UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    FINE(ucp_ep_query(ep, &ends));
    return ends;
}

static void both_ends_know_the_connections_addresses(void) {
    struct heard heard = {0};
    listener_ip = INADDR_ANY;
    start_listening(UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
    listener_ip = INADDR_LOOPBACK;
    ((struct sockaddr_in *)&place.sockaddr)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    ucp_ep_h client = call(0, &heard);
    FINE(done(ucp_ep_flush_nbx(client, PLAIN)));
    UNTIL(visitor);
    ucp_ep_attr_t near = ends_of(client), far = ends_of(visitor);
    CHECK(memcmp(&far.local_sockaddr, &place.sockaddr, sizeof(struct sockaddr_in)) == 0);
    CHECK(memcmp(&near.local_sockaddr, &far.remote_sockaddr, sizeof(struct sockaddr_in)) == 0);
    FINE(done(ucp_ep_close_nbx(client, BY_FORCE)));
    ucp_listener_destroy(listener);
}

/* Programs try the next port for as long as the answer is BUSY. */
static void a_foreign_address_is_not_busy(void) {
    const in_addr_t for_documentation = 0xc0000201;
    struct sockaddr_in foreign = {.sin_family = AF_INET, .sin_addr = {htonl(for_documentation)}};
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {(struct sockaddr *)&foreign, sizeof foreign},
                                    .conn_handler = {note_request, &visitor}};
    CHECK(ucp_listener_create(right.worker, &params, &listener) == UCS_ERR_IO_ERROR);
}

static void a_client_is_turned_away(bool has_listener) {
    struct heard heard = {0};
    ucp_conn_request_attr_t who = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID,
                                   .client_id = 5};
    ucs_status_t expected = has_listener ? UCS_ERR_REJECTED : UCS_ERR_UNREACHABLE;
    start_listening(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    if (!has_listener) ucp_listener_destroy(listener);
    ucp_ep_h client = call(0, &heard);
    void *flush = ucp_ep_flush_nbx(client, PLAIN);
    if (has_listener) {
        UNTIL(visitor);
        CHECK(ucp_conn_request_query(visitor, &who) == UCS_OK && who.client_id == 0);
        FINE(ucp_listener_reject(listener, visitor));
    }
    UNTIL(heard.calls == 1);
    CHECK(heard.status == expected && done(flush) == expected);
    FINE(done(ucp_ep_close_nbx(client, BY_FORCE)));
}

static void a_killed_peer_wakes_a_sleeper(void) {
    struct heard heard = {0};
    char address[4096];
    int pipe_ends[2];
    CHECK(pipe(pipe_ends) == 0 && fflush(stdout) == 0);
    pid_t child = fork();
    if (child == 0) {
        ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
        ucp_worker_h worker = new_worker(new_context());
        FINE(ucp_worker_query(worker, &attr));
        CHECK(write(pipe_ends[1], attr.address, attr.address_length) > 0);
        for (int count = 0; count < 300; count++) ucp_worker_progress(worker), usleep(1000);
        raise(SIGKILL);
    }
    CHECK(read(pipe_ends[0], address, sizeof address) > 0);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)address};
    ucp_ep_h ep = watched(left.worker, params, &heard);
    void *sent = ucp_tag_send_sync_nbx(ep, "x", 1, 1, PLAIN);
    for (int wakes = 0; heard.calls == 0; CHECK(wakes < 100))
        if (!ucp_worker_progress(left.worker)) FINE(ucp_worker_wait(left.worker)), wakes++;
    CHECK(heard.status == UCS_ERR_CONNECTION_RESET && done(sent) == heard.status);
    CHECK(done(ucp_tag_send_nbx(ep, "x", 1, 1, PLAIN)) == heard.status);
    FINE(done(ucp_ep_close_nbx(ep, PLAIN)));
    CHECK(heard.calls == 1 && waitpid(child, NULL, 0) == child);
}

static void force_needs_no_answer(void) {
    ucp_worker_h deaf = new_worker(right.context);
    ucp_ep_h ep = link_to(left.worker, deaf);
    void *sent = ucp_tag_send_nbx(ep, noise(1, LARGE), LARGE, 1, PLAIN);
    turn();
    FINE(done(ucp_ep_close_nbx(ep, BY_FORCE)));
    CHECK(done(sent) == UCS_ERR_CANCELED);
    ucp_worker_destroy(deaf);
}

static void arm(ucp_worker_h worker) {
    UNTIL(!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK);
}

static void *signal_later(void *worker) {
    usleep(50000);
    FINE(ucp_worker_signal(worker));
    return NULL;
}

static void the_callers_epoll_set_tells_of_events(void) {
    struct epoll_event event;
    ucp_tag_recv_info_t info;
    pthread_t thread;
    ucp_worker_h worker;
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD |
                                                UCP_WORKER_PARAM_FIELD_USER_DATA,
                                  .event_fd = epoll_create1(0),
                                  .user_data = &event};
    FINE(ucp_worker_create(right.context, &params, &worker));
    arm(worker);
    CHECK(epoll_wait(params.event_fd, &event, 1, 20) == 0);
    CHECK(pthread_create(&thread, NULL, signal_later, worker) == 0);
    CHECK(epoll_wait(params.event_fd, &event, 1, 20000) == 1 && event.data.ptr == &event);
    CHECK(pthread_join(thread, NULL) == 0);
    arm(worker);
    void *sent = ucp_tag_send_nbx(link_to(left.worker, worker), "x", 1, 1, PLAIN);
    UNTIL(epoll_wait(params.event_fd, &event, 1, 0) == 1);
    UNTIL((ucp_worker_progress(worker), ucp_tag_probe_nb(worker, 1, EVERY_BIT, 0, &info)));
    FINE(done(sent));
    ucp_worker_destroy(worker);
}

int main(void) {
    CASE(a_client_is_accepted_and_leaves(0));
    CASE(a_client_is_accepted_and_leaves(UCP_EP_CLOSE_FLAG_FORCE));
    CASE(what_is_sent_before_a_close_arrives());
    CASE(an_eager_send_survives_a_close(65536));
    WITH("UCX_RNDV_THRESH", "inf", an_eager_send_survives_a_close(LARGE));
    CASE(a_worker_is_its_own_client());
    CASE(both_ends_know_the_connections_addresses());
    CASE(a_foreign_address_is_not_busy());
    CASE(a_client_is_turned_away(true));
    CASE(a_client_is_turned_away(false));
    CASE(a_killed_peer_wakes_a_sleeper());
    CASE(force_needs_no_answer());
    CASE(the_callers_epoll_set_tells_of_events());
    return 0;
}
