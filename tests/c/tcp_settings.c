/* Where a worker listens: the transports, the port range and the devices; and its keepalive. */
#include "tcp.h"
#include <netinet/tcp.h>

static tagwire_status try_worker(const char *devices) {
    tagwire_context *context;
    tagwire_worker_options options = {.size = sizeof options, .devices = devices};
    tagwire_status status = tagwire_context_create(NULL, &context);
    if (status == TAGWIRE_OK) {
        status = tagwire_worker_create(context, &options, &worker);
        tagwire_context_destroy(context);
    }
    return status;
}

static void listens(const char *transports, bool wanted) {
    set("TAGWIRE_TRANSPORTS", transports);
    struct peer child = spawn("child", respond);
    converse(child);
    CHECK((listening_port(AF_INET) || listening_port(AF_INET6)) == wanted);
    join(child);
}

static void port_range_is_kept_and_runs_out(void) {
    int first = reserve_ports(2);
    tagwire_worker *one = new_worker("one");
    int port = listening_port(AF_INET);
    CHECK(port == first || port == first + 1);
    tagwire_worker *two = new_worker("two");

    REFUSED(try_worker(NULL), TAGWIRE_ERROR_RESOURCE, "TAGWIRE_TCP_PORTS");
    char number[16];
    snprintf(number, sizeof number, "%d", first + 1);
    CHECK_TEXT(tagwire_last_error(), number);

    tagwire_worker_destroy(one);
    CHECK(listening_port(AF_INET) == (port == first ? first + 1 : first));
    tagwire_worker_destroy(two);
    CHECK(listening_port(AF_INET) == 0);
    OK(try_worker(NULL));
}

static void unknown_device_lists_the_usable(bool by_variable) {
    if (by_variable) set("TAGWIRE_DEVICES", "nosuch0,nosuch1");
    REFUSED(try_worker(by_variable ? NULL : "nosuch0,nosuch1"), TAGWIRE_ERROR_INVALID_SETTING,
            "nosuch0");
    CHECK_TEXT(strstr(tagwire_last_error(), "nosuch0"), " lo");
}

static void a_list_that_leaves_loopback_works(const char *devices) {
    set("TAGWIRE_DEVICES", devices);
    struct peer child = spawn("child", respond);
    converse(child);
    CHECK_TEXT(path_to(child), "tcp");
    join(child);
}

static void greet_and_respond(struct peer parent) {
    greet(parent);
    respond(parent);
}

static void keepalive_reaches_the_socket(const char *value, bool is_on) {
    set("TAGWIRE_KEEPALIVE", value);
    struct peer child = spawn("child", greet_and_respond);
    greet(child);
    int connections = 0;
    for (int file = 0; file < 256; file++) {
        int no_delay, probes, listens;
        socklen_t length = sizeof(int);
        if (getsockopt(file, IPPROTO_TCP, TCP_NODELAY, &no_delay, &length) != 0 ||
            getsockopt(file, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) != 0 || listens)
            continue;
        CHECK(getsockopt(file, SOL_SOCKET, SO_KEEPALIVE, &probes, &length) == 0);
        CHECK(no_delay && probes == is_on);
        connections++;
    }
    CHECK(connections > 0);
    converse(child);
    join(child);
}

static void devices_include_loopback(void) {
    tagwire_context *context;
    uint64_t capacity, count, found = 0;
    OK(tagwire_context_create(NULL, &context));
    OK(tagwire_context_network_devices(context, NULL, 0, &capacity));
    tagwire_network_device *devices = (tagwire_network_device *)blank(capacity * sizeof *devices);
    OK(tagwire_context_network_devices(context, devices, capacity, &count));
    for (uint64_t i = 0; i < count && i < capacity; i++)
        if (strcmp(devices[i].name, "lo") == 0) {
            CHECK(devices[i].kind == TAGWIRE_NETWORK_LOOPBACK && devices[i].numa_node == -1);
            found++;
        }
    CHECK(found == 1);
    tagwire_context_destroy(context);
}

int main(void) {
    use_tcp_on_loopback();
    RUN(listens("self,shm,cma", false));
    RUN(listens("self,tcp", true));
    RUN(port_range_is_kept_and_runs_out());
    RUN(unknown_device_lists_the_usable(true));
    RUN(unknown_device_lists_the_usable(false));
    RUN(a_list_that_leaves_loopback_works("lo,nosuch0"));
    RUN(a_list_that_leaves_loopback_works("l[o]*,^nosuch0"));
    RUN(a_list_that_leaves_loopback_works("127.0.0.0/8"));
    RUN(keepalive_reaches_the_socket("on", true));
    RUN(keepalive_reaches_the_socket("off", false));
    RUN(devices_include_loopback());
    return failures != 0;
}
