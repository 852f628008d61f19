/* Interrupted system calls and forked children do no harm. */
#include "rma.h"
#include "timer.h"
#include <dirent.h>

enum { ROUNDS = 20 };

static void fork_a_child(bool destroys) {
    pid_t child = fork_bound();
    if (child == 0) {
        if (destroys) tagwire_worker_destroy(worker);
        _exit(0);
    }
    CHECK(wait_status(child, 0) == 0);
}

static void respond_and_fork(struct peer parent) {
    start_timer(1000);
    offer(parent, expose(MIB).region);
    for (int round = 0; round < ROUNDS; round++) {
        respond(parent);
        await_message(parent, 1);
        fork_a_child(round % 2);
        receive_pattern(parent, 1, MIB);
    }
}

static void traffic_goes_on(void) {
    start_timer(1000);
    struct peer peer = spawn("peer", respond_and_fork);
    tagwire_remote remote = take_offer(peer);
    unsigned char *bytes = pattern(1, MIB);
    for (int round = 0; round < ROUNDS; round++) {
        converse(peer);
        put_and_get(remote, 0, round, MIB);
        PENDING(tagwire_send(worker, peer.endpoint, KEY(1), bytes, MIB, &request));
        fork_a_child(round % 2);
        OK(tagwire_request_wait(worker, &request, PATIENCE));
        if (round == ROUNDS / 2) {
            uint64_t began = now();
            idle_for(DOZE);
            CHECK(now() - began >= DOZE);
        }
    }
    CHECK(ticks > 0);
    join(peer);
}

/* Every thread but the first is Tagwire's. */
static void check_that_helpers_block_signals(void) {
    DIR *tasks = opendir("/proc/self/task");
    int helpers = 0;
    CHECK(tasks);
    for (struct dirent *task; (task = readdir(tasks));) {
        char text[300];
        unsigned long long blocked = 0;
        if (task->d_name[0] == '.' || atoi(task->d_name) == getpid()) continue;
        snprintf(text, sizeof text, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(text, "re");
        CHECK(status);
        while (fgets(text, sizeof text, status)) sscanf(text, "SigBlk: %llx", &blocked);
        fclose(status);
        for (int number = SIGHUP; number <= SIGSYS; number++)
            CHECK(number == SIGKILL || number == SIGSTOP || blocked >> (number - 1) & 1);
        helpers++;
    }
    closedir(tasks);
    CHECK(helpers > 0);
}

/* Sends until the path is full, so that destroying the worker has to wait for the reader. */
static void call_and_fill(struct peer parent) {
    char place[64];
    struct peer server = {0};
    CHECK(TEMP_FAILURE_RETRY(read(parent.channel, place, sizeof place)) == sizeof place);
    OK(tagwire_endpoint_connect(worker, place, NULL, &server.endpoint));
    OK(tagwire_endpoint_wait(worker, server.endpoint, PATIENCE));
    respond(server);
    put_and_get(take_offer(parent), 0, 1, MIB);
    greet(parent);
    await_nudge(parent);
    int sent = 0;
    for (unsigned char *bytes = pattern(1, 8 * KIB); sent < 10000; sent++, take_turns(1))
        if (tagwire_send(worker, parent.endpoint, KEY(1), bytes, 8 * KIB, NULL) != TAGWIRE_OK)
            break;
    CHECK(TEMP_FAILURE_RETRY(write(parent.channel, &sent, sizeof sent)) == sizeof sent);
}

static void every_step_ends(int microseconds) {
    skip_under("valgrind", "valgrind takes longer over a signal than the timer allows");
    skip_under("qemu", "qemu takes longer over a signal than the timer allows");
    start_timer(microseconds);
    struct peer peer = spawn_after(start_timer, microseconds, "peer", call_and_fill), client = {0};
    char place[64] = "";
    tagwire_listener listener;
    tagwire_client *caller;
    OK(tagwire_listener_open(worker, "localhost:0", NULL, &listener));
    OK(tagwire_listener_address(worker, listener, place, sizeof place));
    CHECK(TEMP_FAILURE_RETRY(write(peer.channel, place, sizeof place)) == sizeof place);
    OK(tagwire_listener_next(worker, listener, PATIENCE, &caller, NULL));
    OK(tagwire_client_accept(caller, worker, &client.endpoint));
    converse(client);
    /* Allocating this much takes several periods. */
    offer(peer, expose(64 * MIB).region);
    greet(peer);
    check_that_helpers_block_signals();

    uint64_t began = now();
    idle_for(DOZE / 2);
    CHECK(now() - began >= DOZE / 2);
    int sent;
    nudge(peer);
    CHECK(TEMP_FAILURE_RETRY(read(peer.channel, &sent, sizeof sent)) == sizeof sent && sent > 0);
    while (sent-- > 0) receive_pattern(peer, 1, 8 * KIB);
    join(peer);
    CHECK(ticks > 0);
}

int main(void) {
    for (int microseconds = 10000; microseconds >= 100; microseconds /= 10) {
        RUN_ON(CMA, ALLOCATED, every_step_ends(microseconds));
        RUN_ON(TCP, ALLOCATED, every_step_ends(microseconds));
    }
    RUN_EVERYWHERE(traffic_goes_on());
    return failures;
}
