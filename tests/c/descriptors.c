/* Descriptors and mappings: none leaks, and running out of them loses nothing. */
#include "harness.h"
#include <fcntl.h>
#include <sys/resource.h>

enum { LIMIT = 256 };

static int count_descriptors(bool inheritable_only) {
    int count = 0;
    for (int descriptor = 0; descriptor < 4 * LIMIT; descriptor++) {
        int flags = fcntl(descriptor, F_GETFD);
        count += flags >= 0 && !(inheritable_only && flags & FD_CLOEXEC);
    }
    return count;
}

static int count_shared_mappings(void) {
    char line[8192], modes[5];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        count += sscanf(line, "%*s %4s", modes) == 1 && modes[3] == 's';
    fclose(maps);
    return count;
}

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
    int all = count_descriptors(false), inheritable = count_descriptors(true);
    greet((struct peer){.endpoint = alone()});
    new_visitor(&endpoint);
    CHECK(count_descriptors(false) > all && count_descriptors(true) == inheritable);
}

static void destroying_returns_everything(void) {
    int descriptors = count_descriptors(false), mappings = count_shared_mappings();
    for (int cycle = 0; cycle < 60; cycle++) {
        tagwire_endpoint endpoint;
        greet((struct peer){.endpoint = alone()});
        tagwire_worker *visitor = new_visitor(&endpoint);
        CHECK(count_shared_mappings() > mappings);
        tagwire_worker_destroy(cycle % 2 ? worker : visitor);
        tagwire_worker_destroy(cycle % 2 ? visitor : worker);
        worker = NULL;
    }
    CHECK(count_descriptors(false) == descriptors && count_shared_mappings() == mappings);
}

static void departed_peers_leave_nothing(void) {
    alone();
    int descriptors = count_descriptors(false), mappings = count_shared_mappings();
    for (int cycle = 0; cycle < 60; cycle++) {
        tagwire_endpoint endpoint;
        tagwire_request request = {0};
        tagwire_worker *visitor = new_visitor(&endpoint);
        PENDING(tagwire_receive(worker, FROM(endpoint, 3), NULL, 0, &request));
        tagwire_worker_destroy(visitor);
        EXPECT(tagwire_request_wait(worker, &request, PATIENCE), TAGWIRE_PEER_LOST);
    }
    CHECK(count_descriptors(false) == descriptors && count_shared_mappings() == mappings);
}

static void send_and_leave(struct peer parent) { send_pattern(parent, 1, 8); }

static void send_and_respond(struct peer parent) {
    send_pattern(parent, 1, 8);
    nudge(parent);
    respond(parent);
}

/* With none to spare the connection cannot be taken; with two, the memory that it brings. */
static void running_out_loses_nothing(int spare, bool sender_stays) {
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
    REFUSED(tagwire_request_wait(worker, &request, PATIENCE), TAGWIRE_RESOURCE, "ulimit -n");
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
    RUN(destroying_returns_everything());
    RUN(departed_peers_leave_nothing());
    RUN(running_out_loses_nothing(0, true));
    RUN(running_out_loses_nothing(2, false));
    return failures;
}
