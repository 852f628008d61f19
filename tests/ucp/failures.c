/* Peers in another process that stop, die or leave without tidying up. */
#include "support.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* What a child process tells its parent, through shared memory. */
static struct {
    pid_t pid;
    char address[4096], key[1024];
    uint64_t start;
    _Atomic bool is_ready;
} *child;

/* A process that exposes memory, and makes progress until it is killed. */
static void start_child(unsigned map_flags) {
    child = mmap(NULL, sizeof *child, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    fflush(stdout);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
        ucp_worker_h worker = new_worker(right.context = new_context());
        struct window window = map(map_flags ? NULL : noise(1, LARGE), LARGE, map_flags, 0);
        void *key;
        size_t length;
        FINE(ucp_worker_query(worker, &attr));
        FINE(ucp_rkey_pack(right.context, window.handle, &key, &length));
        memcpy(child->address, attr.address, attr.address_length);
        memcpy(child->key, key, length);
        child->start = window.address, child->is_ready = true;
        for (;; usleep(100)) ucp_worker_progress(worker);
    }
    child->pid = pid;
    while (!child->is_ready) CHECK(usleep(1000) == 0 && waitpid(pid, NULL, WNOHANG) == 0);
}

/* The child is forked before this process has a worker, which UCX needs. */
#define CHILD_CASE(map_flags, call) \
    start_child(map_flags);         \
    CASE(call)

static void signal_child(int signal) {
    CHECK(kill(child->pid, signal) == 0);
    CHECK(waitpid(child->pid, NULL, WUNTRACED | WCONTINUED) == child->pid);
}

static ucp_ep_params_t address_of_child(void) {
    return (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                             .address = (ucp_address_t *)child->address};
}

/* Gives an endpoint whose connections are all made, and a key if that is wanted. */
static ucp_ep_h reach(struct heard *heard, ucp_rkey_h *key) {
    ucp_ep_h ep = watched(left.worker, address_of_child(), heard);
    char byte;
    if (key) {
        FINE(ucp_ep_rkey_unpack(ep, child->key, key));
        FINE(ucp_get(ep, &byte, 1, child->start, *key));
    }
    FINE(done(ucp_tag_send_nbx(ep, "x", 1, 1, PLAIN)));
    FINE(ucp_ep_flush(ep));
    linger();
    return ep;
}

static void a_flush_to_a_dead_peer_fails(bool is_of_worker) {
    struct heard heard = {0};
    ucp_ep_h ep = reach(&heard, NULL);
    signal_child(SIGKILL);
    void *sent = ucp_tag_send_nbx(ep, "x", 1, 1, PLAIN);
    void *flush =
        is_of_worker ? ucp_worker_flush_nbx(left.worker, PLAIN) : ucp_ep_flush_nbx(ep, PLAIN);
    ucs_status_t status = done(flush);
    CHECK(status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_ENDPOINT_TIMEOUT);
    done(sent);
    UNTIL(heard.calls == 1);
    FINE(done(ucp_ep_close_nbx(ep, BY_FORCE)));
    FINE(done(ucp_worker_flush_nbx(left.worker, PLAIN)));
}

static void a_peer_that_was_never_reached_is_not_reset(void) {
    struct heard heard = {0};
    signal_child(SIGKILL);
    ucp_ep_params_t params = address_of_child();
    ucp_ep_h ep;
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){note_failure, &heard};
    if (ucp_ep_create(left.worker, &params, &ep) == UCS_ERR_UNREACHABLE) return;
    UNTIL(heard.calls == 1);
    CHECK(heard.status == UCS_ERR_ENDPOINT_TIMEOUT);
}

static void a_known_peers_end_goes_to_the_handler(void) {
    struct heard first = {0}, second = {0};
    reach(&first, NULL);
    signal_child(SIGKILL);
    watched(left.worker, address_of_child(), &second);
    UNTIL(first.calls == 1 && second.calls == 1);
}

/* In MPI_Finalize, a rank may close its endpoint to one that has exited already. */
static void a_close_succeeds_after_the_peer_has_gone(void) {
    struct heard heard = {0};
    ucp_rkey_h key;
    ucp_ep_h ep = reach(&heard, &key);
    signal_child(SIGKILL);
    FINE(done(ucp_ep_close_nbx(ep, PLAIN)));
}

static void force_ends_the_accesses_to_a_stopped_peer(void) {
    struct heard heard = {0};
    unsigned char *room = noise(2, LARGE), *implicit = noise(2, 64);
    uint64_t one = 1, old = 7;
    ucp_rkey_h key;
    ucp_ep_h ep = reach(&heard, &key);
    signal_child(SIGSTOP);
    ucp_request_param_t fetching = {.op_attr_mask =
                                        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                    .datatype = ucp_dt_make_contig(8),
                                    .reply_buffer = &old};
    /* The atomic needs the peer on every path, and the others stay behind it. */
    void *started[] = {
        ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_SWAP, &one, 1, child->start, key, &fetching),
        ucp_get_nbx(ep, room, LARGE, child->start, key, PLAIN), ucp_ep_flush_nbx(ep, PLAIN)};
    CHECK(ucp_get_nbi(ep, implicit, 64, child->start, key) == UCS_INPROGRESS);
    FINE(done(ucp_ep_close_nbx(ep, BY_FORCE)));
    for (int at = 0; at < 3; at++) CHECK(done(started[at]) == UCS_ERR_CANCELED);
    FINE(done(ucp_worker_flush_nbx(left.worker, PLAIN)));
    signal_child(SIGCONT);
    linger();
    CHECK(old == 7 && is_noise(room, 2, LARGE) && is_noise(implicit, 2, 64));
    reach(&heard, &key);
    CHECK(heard.calls == 0);
    signal_child(SIGKILL);
}

static void a_send_behind_a_put_does_not_block(void) {
    uint64_t one = 1;
    struct heard heard = {0};
    ucp_rkey_h key;
    ucp_ep_h ep = reach(&heard, &key);
    signal_child(SIGSTOP);
    CHECK(ucp_put_nbi(ep, "x", 1, child->start, key) >= 0);
    void *updated = ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, child->start, key,
                                      TYPED(ucp_dt_make_contig(8)));
    FINE(ucp_worker_fence(left.worker));
    void *sent = ucp_tag_send_nbx(ep, "x", 1, 1, PLAIN);
    FINE(done(ucp_tag_send_nbx(left.ep, "x", 1, 1, PLAIN)));
    signal_child(SIGCONT);
    CHECK(done(updated) == UCS_OK && done(sent) == UCS_OK);
    signal_child(SIGKILL);
}

static void asking_for_a_pointer_neither_hangs_nor_calls_back(void) {
    struct heard received = {0};
    ucp_ep_params_t params = address_of_child();
    ucp_ep_h ep;
    ucp_rkey_h key;
    void *pointer;
    char byte;
    FINE(ucp_ep_create(left.worker, &params, &ep));
    FINE(ucp_ep_rkey_unpack(ep, child->key, &key));
    FINE(done(ucp_tag_send_nbx(right.ep, "x", 1, 2, PLAIN)));
    FINE(done(ucp_tag_recv_nbx(left.worker, &byte, 1, 2, EVERY_BIT, PLAIN)));
    void *receive = ucp_tag_recv_nbx(left.worker, &byte, 1, 1, EVERY_BIT,
                                     HEARING(recv, hear_receive, &received, 0));
    void *sent = ucp_tag_send_nbx(right.ep, "x", 1, 1, PLAIN);
    signal_child(SIGSTOP);
    ucs_status_t status = ucp_rkey_ptr(key, child->start, &pointer);
    CHECK((status == UCS_OK || status == UCS_ERR_UNREACHABLE) && received.calls == 0);
    signal_child(SIGCONT);
    CHECK(done(receive) == UCS_OK && done(sent) == UCS_OK);
    if (!getenv("UCX_TLS")) UNTIL(ucp_rkey_ptr(key, child->start, &pointer) == UCS_OK);
    signal_child(SIGKILL);
}

static void free_when_heard(void *request, ucs_status_t status, void *user_data) {
    hear_send(request, status, user_data);
    ucp_request_free(request);
}

static void destroying_a_worker_calls_its_sends_back(void) {
    struct heard failed = {0}, sent = {0}, received = {0};
    ucp_worker_h kept = left.worker, worker = left.worker = new_worker(left.context);
    ucp_ep_h ep = reach(&failed, NULL);
    left.worker = kept;
    unsigned char *data = noise(1, LARGE);
    signal_child(SIGSTOP);
    ucp_tag_recv_nbx(worker, data, 1, 1, EVERY_BIT, HEARING(recv, hear_receive, &received, 0));
    for (int queued = 0; queued < 4;)
        queued += UCS_PTR_IS_PTR(
            ucp_tag_send_nbx(ep, data, 1000, 1, HEARING(send, free_when_heard, &sent, 0)));
    ucp_worker_destroy(worker);
    CHECK(sent.calls == 4 && sent.status == UCS_ERR_CANCELED);
    CHECK(received.calls == 0 && failed.calls == 0);
    signal_child(SIGKILL);
}

static void a_forked_child_leaves_the_connections_alone(void) {
    char byte;
    for (int round = 0; round < 2; round++) {
        void *sent = ucp_tag_send_sync_nbx(left.ep, "x", 1, 1, PLAIN);
        FINE(done(ucp_tag_recv_nbx(right.worker, &byte, 1, 1, EVERY_BIT, PLAIN)));
        FINE(done(sent));
        pid_t pid = fork();
        if (pid == 0) ucp_worker_destroy(left.worker), _exit(0);
        CHECK(waitpid(pid, NULL, 0) == pid);
    }
}

static void flushed_sends_survive_an_abrupt_exit(void) {
    enum { COUNT = 2000, LENGTH = 4000 };
    ucp_ep_params_t params = address_of(right.worker);
    unsigned char *data = noise(1, LENGTH);
    int status;
    fflush(stdout);
    pid_t pid = fork();
    if (pid == 0) {
        ucp_worker_h worker = left.worker = right.worker = new_worker(new_context());
        ucp_ep_h ep;
        FINE(ucp_ep_create(worker, &params, &ep));
        for (int count = 0; count < COUNT; count++)
            FINE(done(ucp_tag_send_nbx(ep, data, count < COUNT / 2 ? LENGTH : 8, 1, PLAIN)));
        _exit(ucp_ep_flush(ep) != UCS_OK);
    }
    for (int count = 0; count < COUNT; count++)
        FINE(done(ucp_tag_recv_nbx(right.worker, data, LENGTH, 1, EVERY_BIT, PLAIN)));
    UNTIL(waitpid(pid, &status, WNOHANG) == pid);
    CHECK(status == 0);
}

int main(void) {
    CHILD_CASE(0, a_flush_to_a_dead_peer_fails(false));
    CHILD_CASE(0, a_flush_to_a_dead_peer_fails(true));
    CHILD_CASE(0, a_peer_that_was_never_reached_is_not_reset());
    CHILD_CASE(0, a_known_peers_end_goes_to_the_handler());
    CHILD_CASE(0, a_close_succeeds_after_the_peer_has_gone());
    CHILD_CASE(0, force_ends_the_accesses_to_a_stopped_peer());
    CHILD_CASE(0, a_send_behind_a_put_does_not_block());
    CHILD_CASE(UCP_MEM_MAP_ALLOCATE, asking_for_a_pointer_neither_hangs_nor_calls_back());
    CHILD_CASE(0, destroying_a_worker_calls_its_sends_back());
    CASE(a_forked_child_leaves_the_connections_alone());
    CASE(flushed_sends_survive_an_abrupt_exit());
    return 0;
}
