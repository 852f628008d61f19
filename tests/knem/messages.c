/* When messages go through KNEM, and what becomes of their regions. */
#include "support.h"

static void respond_twice(struct peer parent) {
    greet(parent);
    for (int round = 0; round < 2; round++) {
        respond(parent);
        await_nudge(parent);
    }
}

/* Gives the bytes that the device moved in one exchange by every protocol. */
static uint64_t exchange(struct peer peer, const char *path) {
    uint64_t before = device->bytes_read;
    converse(peer);
    CHECK_TEXT(path_to(peer), path);
    return device->bytes_read - before;
}

static void expect_path(const char *path, uint64_t moved) {
    struct peer peer = spawn("peer", respond_twice);
    greet(peer);
    CHECK(exchange(peer, path) == moved);
    nudge(peer);
    CHECK(exchange(peer, path) == moved);
    dismiss(peer);
}

static void asked_for(void) {
    expect_path("shm+knem (same host; cma is off: TAGWIRE_SINGLE_COPY or TAGWIRE_TRANSPORTS",
                2 * LARGE);
}

static void cma_comes_first(void) {
    need_direct_copies();
    set("TAGWIRE_TRANSPORTS", "shm,cma,knem");
    expect_path("shm+cma", 0);
}

static void left_out(void) {
    set("TAGWIRE_TRANSPORTS", "shm");
    expect_path("knem: TAGWIRE_TRANSPORTS leaves it out)", 0);
    CHECK(device->created == 0);
}

static void cma_is_refused(void) {
    set("TAGWIRE_TRANSPORTS", "shm,cma,knem");
    forbid_cma(THIS_THREAD);
    expect_path("shm+knem (same host; cma is off: the kernel refused", 2 * LARGE);
}

static void filter_and_respond(struct peer parent) {
    forbid_cma(THIS_THREAD);
    respond_twice(parent);
}

static void cma_is_refused_to_the_peer(void) {
    need_direct_copies();
    set("TAGWIRE_TRANSPORTS", "shm,cma,knem");
    struct peer peer = spawn("peer", filter_and_respond);
    greet(peer);
    CHECK(exchange(peer, "shm+knem (same host; cma is off for the peer)") == 2 * LARGE);
    nudge(peer);
    converse(peer);
    dismiss(peer);
}

static void send_away(struct peer parent) {
    tagwire_request sent = {0};
    greet(parent);
    PENDING(tagwire_send(worker, parent.endpoint, KEY(1), pattern(1, LARGE), LARGE, &sent));
    await_nudge(parent);
    tagwire_worker_destroy(worker);
    CHECK(sent.result.status != TAGWIRE_PENDING);
    worker = NULL;
}

static void send_and_respond(struct peer parent) {
    greet(parent);
    send_pattern(parent, 1, LARGE);
    respond(parent);
    await_nudge(parent);
}

/* With its sender stopped, the receiver is sure to try a copy. */
static void cma_is_refused_later(void) {
    need_direct_copies();
    set("TAGWIRE_TRANSPORTS", "shm,cma,knem");
    set("TAGWIRE_SINGLE_COPY", "always");
    struct peer peer = spawn("peer", send_and_respond);
    greet(peer);
    await_message(peer, 1);
    stop(peer);
    forbid_cma(THIS_THREAD);
    PENDING(tagwire_receive(worker, FROM(0, 1), blank(LARGE), LARGE, &request));
    idle_for(10 * MILLISECOND);
    resume(peer);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    CHECK(exchange(peer, "shm+knem") == 2 * LARGE);
    dismiss(peer);
}

static void only_one_side_has_it(void) {
    worker = new_worker("parent");
    device->open_errno = ENOENT;
    expect_path("knem: the peer has none", 0);
}

static void unusable(_Atomic int *control, int value, const char *reason) {
    *control = value;
    expect_path(reason, 0);
}

static void refuses_in_mid_run(_Atomic int *control, int value, bool is_lasting) {
    struct peer peer = spawn("peer", respond_twice);
    greet(peer);
    *control = value;
    CHECK(exchange(peer, is_lasting ? "shm (same host; single copy is off" : "shm+knem") == 0);
    *control = 0;
    nudge(peer);
    CHECK(exchange(peer, "shm") == (is_lasting ? 0 : 2 * LARGE));
    dismiss(peer);
}

static struct peer sender_that_is_away(void) {
    struct peer sender = spawn("sender", send_away);
    greet(sender);
    await_message(sender, 1);
    CHECK(knem_standin_regions(ANY) == 1 && knem_standin_regions(PROT_READ) == 1);
    return sender;
}

static tagwire_status receive_into(void *bytes, size_t length) {
    return finish(tagwire_receive(worker, FROM(0, 1), bytes, length, &request), &request);
}

static void received_without_the_sender(size_t room) {
    struct peer sender = sender_that_is_away();
    unsigned char *bytes = blank(LARGE);
    EXPECT(receive_into(bytes, room), room < LARGE ? TAGWIRE_ERROR_TRUNCATED : TAGWIRE_OK);
    check_pattern(bytes, 1, room);
    CHECK(is_blank(bytes + room, LARGE + 1 - room) && device->bytes_read == room);
    dismiss(sender);
}

static void sender_ends(bool is_killed) {
    struct peer sender = sender_that_is_away();
    (is_killed ? slay : dismiss)(sender);
    orphans = is_killed;
    CHECK(knem_standin_regions(ANY) == 0);
    EXPECT(receive_into(blank(LARGE), LARGE), TAGWIRE_ERROR_PEER_LOST);
}

static void receive_halfway(struct peer sender) {
    greet(sender);
    EXPECT(receive_into(blank(LARGE), LARGE), TAGWIRE_ERROR_PEER_LOST);
}

static struct peer receiver_in_mid_copy(void) {
    device->holds_copies = 1;
    struct peer receiver = spawn("receiver", receive_halfway);
    greet(receiver);
    PENDING(tagwire_send(worker, receiver.endpoint, KEY(1), pattern(1, LARGE), LARGE, &request));
    await_held_copy();
    return receiver;
}

static void receiver_dies_in_mid_copy(void) {
    slay(receiver_in_mid_copy());
    EXPECT(tagwire_request_wait(worker, &request, PATIENCE), TAGWIRE_ERROR_PEER_LOST);
    CHECK(knem_standin_regions(ANY) == 0);
}

/* The copy succeeds, of a buffer that its owner has back. */
static void sender_leaves_in_mid_copy(void) {
    struct peer receiver = receiver_in_mid_copy();
    end();
    device->holds_copies = 0;
    join(receiver);
    CHECK(device->bytes_read == LARGE);
}

static void poll_until_told(struct peer parent) {
    greet(parent);
    receive_pattern(parent, 2, 8);
}

static void cancelled(void) {
    struct peer peer = spawn("peer", poll_until_told);
    greet(peer);
    PENDING(tagwire_send(worker, peer.endpoint, KEY(1), pattern(1, LARGE), LARGE, &request));
    CHECK(knem_standin_regions(ANY) == 1);
    OK(tagwire_request_cancel(worker, &request));
    EXPECT(tagwire_request_wait(worker, &request, PATIENCE), TAGWIRE_ERROR_CANCELLED);
    CHECK(knem_standin_regions(ANY) == 0);
    send_pattern(peer, 2, 8);
    join(peer);
}

static void send_and_stay(struct peer parent) {
    greet(parent);
    send_pattern(parent, 1, LARGE);
    CHECK(knem_standin_regions(ANY) == 0);
    await_nudge(parent);
}

static void scattered_receive_is_staged(void) {
    struct peer sender = spawn("sender", send_and_stay);
    unsigned char *front = blank(100), *back = blank(LARGE);
    tagwire_iovec pieces[] = {{front, 100}, {back + 100, LARGE - 100}};
    tagwire_data *data = DATA(.layout = TAGWIRE_LAYOUT_IOVEC, .count = 2, .iovec = pieces);
    greet(sender);
    OK(finish(tagwire_receive_data(worker, FROM(0, 1), data, &request), &request));
    check_pattern(memcpy(back, front, 100), 1, LARGE);
    CHECK(device->bytes_read == 0);
    dismiss(sender);
}

int main(void) {
    CASE(asked_for());
    CASE(cma_comes_first());
    CASE(left_out());
    CASE(cma_is_refused());
    CASE(cma_is_refused_to_the_peer());
    CASE(cma_is_refused_later());
    CASE(only_one_side_has_it());
    CASE(unusable(&device->open_errno, EACCES, "cannot open /dev/knem: Permission denied"));
    CASE(unusable(&device->abi, 0x0c, "has ABI 0x0c, not 0x0d"));
    CASE(unusable(&device->forced_flags, 1 << 5, "at its first use"));
    CASE(unusable(&device->copies_fail, 1, "refused a request"));
    CASE(refuses_in_mid_run(&device->create_errno, ENOMEM, false));
    CASE(refuses_in_mid_run(&device->copies_fail, 1, false));
    CASE(refuses_in_mid_run(&device->create_errno, EIO, true));
    CASE(refuses_in_mid_run(&device->copy_errno, EIO, true));
    /* That is the answer for another user's region, and says nothing about other peers'. */
    CASE(refuses_in_mid_run(&device->copy_errno, EPERM, false));
    CASE(received_without_the_sender(LARGE));
    CASE(received_without_the_sender(LARGE / 2));
    CASE(sender_ends(true));
    CASE(sender_ends(false));
    CASE(receiver_dies_in_mid_copy());
    CASE(sender_leaves_in_mid_copy());
    CASE(cancelled());
    CASE(scattered_receive_is_staged());
    return failures;
}
