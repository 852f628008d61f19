/* Connections through a listener: their messages take verbs, and rdmacm stands in for TCP. */
#include "verbs.h"

static tagwire_listener listener;
static char place[PLACE_SIZE];

/* Counts the machine's established TCP connections to the listener's port. */
static int tcp_connections(void) {
    FILE *table = fopen("/proc/net/tcp", "r");
    char line[256];
    unsigned port, state, count = 0;
    CHECK(table);
    while (fgets(line, sizeof line, table))
        count += sscanf(line, "%*s %*s %*x:%x %x", &port, &state) == 2 && state == 1 &&
                 (int)port == atoi(strrchr(place, ':') + 1);
    fclose(table);
    return count;
}

static struct peer dial(uint64_t id) {
    struct peer server = {0};
    tagwire_connect_options options = {sizeof options, id, &id, sizeof id, "secret"};
    OK(tagwire_endpoint_connect(worker, place, &options, &server.endpoint));
    return server;
}

static void expect_failure(struct peer server, tagwire_status wanted, const char *why) {
    struct transfer receive;
    start_receive(&receive, server, 1, 8);
    REFUSED(outcome(&receive), wanted, why);
}

static void be_rejected_and_then_accepted(struct peer parent) {
    CHECK(read(parent.channel, place, sizeof place) == sizeof place);
    expect_failure(dial(7), TAGWIRE_ERROR_REJECTED, "not seven");
    struct peer server = dial(8);
    converse(server);
    CHECK_TEXT(path_to(server), "verbs (rxe0");
    work_until_nudged(parent);
}

static tagwire_client *next_client(uint64_t id) {
    tagwire_client *client;
    tagwire_client_info info;
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, &info));
    CHECK(info.client_id == id && info.data_length == 8 && memcmp(info.data, &id, 8) == 0);
    CHECK_TEXT(info.address, "192.0.2.1:");
    return client;
}

/* The client's settings say whether it may use TCP, and on which devices. */
static void serve(const char *transports, const char *devices, int by_tcp, bool is_killed) {
    set("TAGWIRE_TRANSPORTS", "verbs,tcp,self");
    worker = new_worker("server");
    set("TAGWIRE_TRANSPORTS", transports);
    set("TAGWIRE_DEVICES", devices);
    struct peer child = spawn("client", be_rejected_and_then_accepted), client = {0};
    OK(tagwire_listener_open(worker, "192.0.2.1:0", "secret", &listener));
    OK(tagwire_listener_address(worker, listener, place, sizeof place));
    CHECK(write(child.channel, place, sizeof place) == sizeof place);
    tagwire_client_reject(next_client(7), "not seven");
    OK(tagwire_client_accept(next_client(8), worker, &client.endpoint));
    respond(client);
    CHECK(bytes_read() >= (long)MIB && tcp_connections() == by_tcp);
    if (is_killed) CHECK(kill(child.pid, SIGKILL) == 0);
    if (!is_killed) nudge(child);
    expect_failure(client, TAGWIRE_ERROR_PEER_LOST, "client");
    CHECK((wait_status(child.pid, 0) != 0) == is_killed);
}

static void nobody_listens(void) {
    worker = new_worker("client");
    strcpy(place, "192.0.2.1:9");
    expect_failure(dial(1), TAGWIRE_ERROR_UNREACHABLE, "refused");
}

int main(void) {
    RUN(serve("verbs,tcp,self", "all", 1, false));
    RUN(serve("verbs,self", "all", 0, false));
    RUN(serve("verbs,tcp,self", "rxe0,lo", 0, true));
    RUN(nobody_listens());
    RUN_ON_VERBS(nobody_listens());
    return failures != 0;
}
