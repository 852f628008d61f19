/* A peer's death fails its own requests, once each and with the reason, and no others. */
#include "harness.h"
#include <sys/syscall.h>

#define LOST(call) REFUSED(call, TAGWIRE_ERROR_PEER_LOST, "victim")

enum { TRANSFER = 1, NEVER_SENT, NEVER_RECEIVED, LAST_WORD };
static const size_t LARGE = 16 * MIB;
static size_t transfer_length;

static struct peer victim, bystander;
static struct counted from_victim, to_victim, from_anyone, from_bystander, transfer;
static bool sent_to_victim;

static void stand_by(struct peer parent) {
    respond(parent);
    respond(parent);
    send_pattern(parent, LAST_WORD, 0);
    send_pattern(parent, LAST_WORD, 0);
}

static void begin(void (*fate)(struct peer)) {
    from_victim = to_victim = from_anyone = from_bystander = transfer = COUNTED;
    bystander = spawn("bystander", stand_by);
    converse(bystander);
    PENDING(tagwire_receive(worker, FROM(0, LAST_WORD), NULL, 0, &from_anyone.request));
    PENDING(tagwire_receive(worker, FROM(bystander.endpoint, LAST_WORD), NULL, 0,
                            &from_bystander.request));
    victim = spawn("victim", fate);
}

static void depend_on_victim(void) {
    PENDING(
        tagwire_receive(worker, FROM(victim.endpoint, NEVER_SENT), NULL, 0, &from_victim.request));
    PENDING(tagwire_send_data(worker, victim.endpoint, KEY(NEVER_RECEIVED), DATA(),
                              TAGWIRE_SEND_SYNCHRONOUS, &to_victim.request));
    sent_to_victim = true;
}

static void begin_connected(void (*fate)(struct peer)) {
    begin(fate);
    depend_on_victim();
    greet(victim);
}

static void bury_victim(void) {
    int status = wait_status(victim.pid, 0);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void kill_victim(void) {
    CHECK(kill(victim.pid, SIGKILL) == 0);
    bury_victim();
}

static void check_aftermath(void) {
    tagwire_request request = {0};
    tagwire_result result;
    LOST(await_counted(&from_victim));
    if (sent_to_victim) LOST(await_counted(&to_victim));
    CHECK(from_victim.request.result.endpoint == victim.endpoint);
    LOST(tagwire_send(worker, victim.endpoint, KEY(1), "", 1, &request));
    LOST(tagwire_receive(worker, FROM(victim.endpoint, NEVER_SENT), NULL, 0, &request));
    LOST(tagwire_probe(worker, FROM(victim.endpoint, NEVER_SENT), 0, &result, NULL));
    LOST(tagwire_endpoint_path(worker, victim.endpoint, NULL, 0));
    CHECK(from_anyone.completions == 0 && from_bystander.completions == 0);
    converse(bystander);
    OK(await_counted(&from_anyone));
    OK(await_counted(&from_bystander));
    join(bystander);
    tagwire_worker_destroy(worker);
    worker = NULL;
    CHECK(from_victim.completions == 1 && to_victim.completions == sent_to_victim);
    CHECK(transfer.completions <= 1);
}

static void check_lost_transfer(void) {
    LOST(await_counted(&transfer));
    CHECK(transfer.request.result.length == transfer_length);
    check_aftermath();
}

static void before_connecting(void) {
    begin(await_nudge);
    kill_victim();
    /* A send either fails at once or is pending and fails later. */
    tagwire_request request = {0};
    PENDING(
        tagwire_receive(worker, FROM(victim.endpoint, NEVER_SENT), NULL, 0, &from_victim.request));
    LOST(finish(tagwire_send(worker, victim.endpoint, KEY(1), "", 1, &request), &request));
    check_aftermath();
}

static void before_answering(void) {
    begin(await_nudge);
    depend_on_victim();
    kill_victim();
    check_aftermath();
}

static void greet_and_idle(struct peer parent) {
    greet(parent);
    await_nudge(parent);
}

static void while_idle(void) {
    begin_connected(greet_and_idle);
    kill_victim();
    check_aftermath();
}

static void die_later(struct peer parent) {
    greet(parent);
    doze();
    raise(SIGKILL);
}

static void while_the_survivor_sleeps(void) {
    uint64_t began = now();
    begin_connected(die_later);
    check_aftermath();
    CHECK(now() - began < PATIENCE);
    bury_victim();
}

static void leave_an_orphan(struct peer parent) {
    char byte;
    greet(parent);
    /* It runs no fork handlers, and so keeps the socket. */
    pid_t orphan = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    CHECK(orphan >= 0);
    if (orphan == 0) _exit(read(parent.channel, &byte, 1) != 1);
    raise(SIGKILL);
}

static void while_its_child_holds_the_socket(void) {
    if (syscall(SYS_pidfd_open, getpid(), 0) < 0) skip("this system lacks pidfd_open");
    skip_under("qemu", "qemu refuses to adopt orphans");
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    begin_connected(leave_an_orphan);
    bury_victim();
    check_aftermath();
    nudge(victim);
    CHECK(wait(NULL) > 0);
}

static int32_t unpack_and_die(void *unused, uint64_t offset, const void *from, uint64_t length) {
    (void)unused, (void)from;
    return offset + length > transfer_length / 2 ? raise(SIGKILL) : 0;
}

static int32_t pack_and_die(void *unused, uint64_t offset, void *into, uint64_t length) {
    memset(into, 1, length);
    return unpack_and_die(unused, offset, into, length);
}

#define FATAL_DATA                                                                            \
    DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS, .length = transfer_length, .pack = pack_and_die, \
         .unpack = unpack_and_die)

static void die_sending(struct peer parent) {
    tagwire_request request = {0};
    greet(parent);
    await_nudge(parent);
    finish(tagwire_send_data(worker, parent.endpoint, KEY(TRANSFER), FATAL_DATA, 0, &request),
           &request);
}

static unsigned char *receive_transfer(void) {
    unsigned char *bytes = blank(transfer_length);
    PENDING(tagwire_receive(worker, FROM(0, TRANSFER), bytes, transfer_length, &transfer.request));
    return bytes;
}

static void send_transfer(struct peer to) {
    PENDING(tagwire_send(worker, to.endpoint, KEY(TRANSFER), pattern(1, transfer_length),
                         transfer_length, &transfer.request));
}

static void while_it_streams(size_t length) {
    transfer_length = length;
    begin_connected(die_sending);
    unsigned char *bytes = receive_transfer();
    nudge(victim);
    check_lost_transfer();
    CHECK(bytes[0] && !bytes[length - 1]);
    bury_victim();
}

static void with_half_a_message_unexpected(void) {
    tagwire_result result;
    transfer_length = 30 * KIB;
    begin_connected(die_sending);
    nudge(victim);
    bury_victim();
    LOST(await_counted(&from_victim));
    LOST(tagwire_receive_blocking(worker, FROM(0, TRANSFER), blank(transfer_length),
                                  transfer_length, PATIENCE, &result));
    check_aftermath();
}

static void die_receiving(struct peer parent) {
    tagwire_request request = {0};
    greet(parent);
    finish(tagwire_receive_data(worker, FROM(0, TRANSFER), FATAL_DATA, &request), &request);
}

static void while_it_receives_a_stream(void) {
    transfer_length = LARGE;
    begin_connected(die_receiving);
    send_transfer(victim);
    check_lost_transfer();
    bury_victim();
}

static void with_eager_sends_backed_up(void) {
    transfer_length = 30 * KIB;
    begin_connected(greet_and_idle);
    unsigned char *bytes = blank(transfer_length);
    tagwire_status status = TAGWIRE_OK;
    for (int sent = 0; sent < 100000 && status == TAGWIRE_OK; sent++)
        status = tagwire_send(worker, victim.endpoint, KEY(TRANSFER), bytes, transfer_length,
                              &transfer.request);
    PENDING(status);
    kill_victim();
    check_lost_transfer();
}

static void begin_direct(void (*fate)(struct peer)) {
    need_direct_copies();
    setenv("TAGWIRE_SINGLE_COPY", "always", 1);
    transfer_length = LARGE;
    begin_connected(fate);
    CHECK_TEXT(path_to(victim), "shm+cma");
}

static void offer_and_idle(struct peer parent) {
    greet(parent);
    send_transfer(parent);
    await_nudge(parent);
}

static void while_its_memory_is_read(void) {
    begin_direct(offer_and_idle);
    await_message(victim, TRANSFER);
    unsigned char *bytes = receive_transfer();
    take_turns(2);
    CHECK(!bytes[0] && bytes[LARGE - 1]);
    kill_victim();
    check_lost_transfer();
}

static void accept_and_idle(struct peer parent) {
    greet(parent);
    await_message(parent, TRANSFER);
    unsigned char *bytes = receive_transfer();
    nudge(parent);
    await_nudge(parent);
    CHECK(bytes[0] && !bytes[LARGE - 1]);
    raise(SIGKILL);
}

static void while_its_memory_is_written(void) {
    begin_direct(accept_and_idle);
    send_transfer(victim);
    await_nudge(victim);
    take_turns(2);
    nudge(victim);
    bury_victim();
    check_lost_transfer();
}

int main(void) {
    RUN(before_connecting());
    RUN(before_answering());
    RUN(while_idle());
    RUN(while_the_survivor_sleeps());
    RUN(while_its_child_holds_the_socket());
    RUN(while_it_streams(30 * KIB));
    RUN(while_it_streams(LARGE));
    RUN(with_half_a_message_unexpected());
    RUN(with_eager_sends_backed_up());
    RUN(while_it_receives_a_stream());
    RUN(while_its_memory_is_read());
    RUN(while_its_memory_is_written());
    return failures;
}
