/* Under valgrind, what an HCA has written counts as defined. */
#include "verbs.h"

enum { SHORT = 100, LONG = 128 * KIB };

/* Under two emulators the first message takes longer than the usual patience. */
static void await_first(tagwire_status started) {
    OK(started == TAGWIRE_PENDING ? tagwire_request_wait(worker, &request, 10 * PATIENCE)
                                  : started);
}

static void send_and_expose(struct peer parent) {
    tagwire_region region;
    unsigned char *window = malloc(LONG);
    await_first(tagwire_send(worker, parent.endpoint, KEY(0), "", 0, &request));
    send_pattern(parent, 1, LONG);
    OK(tagwire_region_register(worker, window, LONG, TAGWIRE_RIGHT_ALL, &region));
    offer(parent, region);
    await_nudge(parent);
    check_pattern(window, 2, LONG);
    memory = ALLOCATED;
    struct exposed allocated = expose(LONG);
    memcpy(allocated.bytes, window, LONG);
    offer(parent, allocated.region);
    await_nudge(parent);
}

static void get_and_check(tagwire_remote remote, size_t length) {
    unsigned char *bytes = malloc(length);
    OK(flushed(tagwire_get(worker, remote, 0, bytes, length, NULL)));
    check_pattern(bytes, 2, length);
}

static void received_data_is_defined(void) {
    set("TAGWIRE_DEVICES", "rxe0,lo");
    struct peer peer = spawn("peer", send_and_expose);
    unsigned char *bytes = malloc(LONG);
    await_first(tagwire_receive(worker, FROM(peer.endpoint, 0), NULL, 0, &request));
    OK(finish(tagwire_receive(worker, FROM(peer.endpoint, 1), bytes, LONG, &request), &request));
    check_pattern(bytes, 1, LONG);
    OK(flushed(tagwire_put(worker, take_offer(peer), 0, pattern(2, LONG), LONG, NULL)));
    nudge(peer);
    tagwire_remote allocated = take_offer(peer);
    get_and_check(allocated, LONG);
    get_and_check(allocated, LONG);
    get_and_check(allocated, SHORT);
    CHECK(bytes_read() >= 2 * LONG + SHORT);
    dismiss(peer);
}

int main(void) {
    RUN_ON_VERBS(received_data_is_defined());
    return failures != 0;
}
