/* A peer is killed at a random moment of its traffic. The survivor gets its error, goes on with a
 * third process, and holds nothing of the dead. */
#include "rma.h"
#include "usage.h"

enum { ECHO = 1, REGION = 2 * MIB };
static const size_t SIZES[] = {8, 3 * KIB, 30 * KIB, 200 * KIB, REGION};
static unsigned char *out, *in;

static void echo(struct peer to) {
    tagwire_result got;
    do {
        OK(tagwire_receive_blocking(worker, FROM(to.endpoint, ECHO), in, REGION, PATIENCE, &got));
        OK(finish(tagwire_send(worker, to.endpoint, KEY(ECHO), in, got.length, &request),
                  &request));
    } while (got.length);
}

static void echo_until_killed(struct peer survivor) {
    timer_t timer;
    long delay = 1 + random() % (MILLISECOND / 4 << random() % 8);
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    const void *address;
    char name[64] = "@tagwire-";
    OK(tagwire_worker_address(worker, &address, &(uint64_t){0}));
    for (int at = 0; at < 16; at++)
        sprintf(name + strlen(name), "%02x", ((const unsigned char *)address)[8 + at]);
    CHECK(write(survivor.channel, name, strlen(name)) > 0);
    offer(survivor, expose(REGION).region);
    tagwire_remote theirs = take_offer(survivor);
    CHECK(timer_create(CLOCK_MONOTONIC, &death, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL) == 0);
    CHECK(tagwire_put(worker, theirs, 0, out, REGION, NULL) >= 0);
    echo(survivor);
}

/* Whatever succeeds has the right bytes. */
static tagwire_status trade(struct peer with, size_t size) {
    tagwire_request reply = {0};
    memset(in, 0, size);
    tagwire_status awaited = tagwire_receive(worker, FROM(with.endpoint, ECHO), in, size, &reply);
    tagwire_status sent =
        finish(tagwire_send(worker, with.endpoint, KEY(ECHO), out, size, &request), &request);
    tagwire_status received = finish(awaited, &reply);
    CHECK(received || !memcmp(in, out, size));
    CHECK(sent != TAGWIRE_ERROR_TIMED_OUT);
    return received;
}

static tagwire_status write_and_read(tagwire_remote remote, size_t size) {
    tagwire_status status = flushed(tagwire_put(worker, remote, 0, out, size, NULL));
    if (!status) status = flushed(tagwire_get(worker, remote, 0, memset(in, 0, size), size, NULL));
    CHECK(status || !memcmp(in, out, size));
    return status;
}

/* A worker's socket is the only name that it has on the machine. */
static bool is_listening(const char *name) {
    char line[512];
    bool found = false;
    FILE *sockets = fopen("/proc/net/unix", "re");
    CHECK(sockets);
    while (fgets(line, sizeof line, sockets)) found |= strstr(line, name) != NULL;
    fclose(sockets);
    return found;
}

static void outlive_one(struct peer bystander, tagwire_region own) {
    tagwire_request named = {0}, unnamed = {0};
    PENDING(tagwire_receive(worker, FROM(bystander.endpoint, ECHO + 1), NULL, 0, &named));
    PENDING(tagwire_receive(worker, FROM(0, ECHO + 1), NULL, 0, &unnamed));
    struct peer victim = spawn("victim", echo_until_killed);
    char name[64] = "";
    CHECK(read(victim.channel, name, sizeof name - 1) > 0 && is_listening(name) == (path != TCP));
    tagwire_remote remote = take_offer(victim);
    offer(victim, own);
    tagwire_status status = TAGWIRE_OK;
    for (uint64_t end = now() + PATIENCE; !status; CHECK(now() < end)) {
        size_t size = SIZES[random() % COUNT(SIZES)];
        status = random() % 3 ? trade(victim, size) : write_and_read(remote, size);
    }
    EXPECT(status, TAGWIRE_ERROR_PEER_LOST);
    REFUSED(trade(victim, 8), TAGWIRE_ERROR_PEER_LOST, "victim");
    OK(trade(bystander, SIZES[random() % COUNT(SIZES)]));
    for (tagwire_request **each = (tagwire_request *[]){&named, &unnamed, NULL}; *each; each++) {
        PENDING(tagwire_request_status(*each));
        OK(tagwire_request_cancel(worker, *each));
        EXPECT(tagwire_request_status(*each), TAGWIRE_ERROR_CANCELLED);
    }
    status = wait_status(victim.pid, 0);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    OK(tagwire_remote_close(worker, remote));
    OK(tagwire_endpoint_close(worker, victim.endpoint));
    close(victim.channel);
    for (uint64_t end = now() + PATIENCE; is_listening(name); usleep(1000)) CHECK(now() < end);
}

static void survive_kills(void) {
    NEED_THREADS_AFTER_FORK();
    out = pattern(1, REGION), in = blank(REGION);
    struct peer bystander = spawn("bystander", echo);
    tagwire_region own = expose(REGION).region;
    OK(trade(bystander, 8));
    struct usage before = usage();
    for (int round = 0; round < repeats(25, 1000); round++) {
        srandom(round + 1);
        outlive_one(bystander, own);
    }
    /* TCP starts a thread on need. */
    before.threads = path == TCP ? usage().threads : before.threads;
    await_usage(before);
    OK(trade(bystander, 0));
    join(bystander);
}

int main(void) {
    RUN_ON(SHM, REGISTERED, survive_kills());
    RUN_ON(SHM, ALLOCATED, survive_kills());
    RUN_ON(ALWAYS_CMA, REGISTERED, survive_kills());
    RUN_ON(TCP, REGISTERED, survive_kills());
    return failures;
}
