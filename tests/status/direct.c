/* Programs of the C API that are stuck, each in the way that its argument names. */
#include "harness.h"
#include "until_told.h"

#include <poll.h>

static void receive(struct peer peer, uint64_t tag) {
    tagwire_selector selector = {{0, tag}, {UINT64_MAX, UINT64_MAX}, peer.endpoint};
    tagwire_receive_blocking(worker, &selector, (char[4096]){0}, 4096, TAGWIRE_FOREVER,
                             &(tagwire_result){0});
}

static void send_tag(struct peer peer, uint64_t tag) {
    static tagwire_request request;
    if (tagwire_send(worker, peer.endpoint, (tagwire_key){0, tag}, "secret", 6, &request))
        OK(tagwire_request_wait(worker, &request, PATIENCE));
}

static void send_wrong_tag(struct peer parent) {
    send_tag(parent, 8);
    receive(parent, 9);
}

static void flood(struct peer parent) {
    for (int tag = 100; tag < 5100; tag++) send_tag(parent, tag);
    receive(parent, 9);
}

static void die(struct peer parent) {
    send_tag(parent, 1);
    raise(SIGKILL);
}

static void sleep_on_descriptor(void) {
    struct pollfd file = {.events = POLLIN};
    OK(tagwire_worker_descriptor(worker, &file.fd));
    for (;;) {
        while (tagwire_worker_progress(worker)) {
        }
        if (tagwire_worker_arm(worker) == TAGWIRE_OK) poll(&file, 1, -1);
    }
}

static void describer_is_checked(void) {
    tagwire_describer describer = {.size = sizeof describer};
    REFUSED(tagwire_worker_set_describer(worker, NULL), TAGWIRE_ERROR_INVALID_ARGUMENT, "null");
    OK(tagwire_worker_set_describer(worker, &describer));
    REFUSED(tagwire_worker_set_describer(worker, &describer), TAGWIRE_ERROR_INVALID_ARGUMENT,
            "already");
}

int main(int count, char **words) {
    CHECK(count == 2);
    bool is_loop = !strcmp(words[1], "event_loop"), is_flood = !strcmp(words[1], "flood");
    struct peer child = spawn_after(NULL, 0, "client",
                                    is_loop    ? die
                                    : is_flood ? flood
                                               : send_wrong_tag);
    run_until_told();
    if (!is_loop) receive(child, 7);
    describer_is_checked();
    sleep_on_descriptor();
}
