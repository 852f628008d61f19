/* Two processes exchange tagged messages.
 *
 *     cc tagged.c $(pkg-config --cflags --libs tagwire) -o tagged && ./tagged
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tagwire.h>
#include <unistd.h>

enum { GREETING = 1, QUESTION, ANSWER };

static void check(tagwire_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", tagwire_status_text(status), tagwire_last_error());
        exit(1);
    }
}

/* Addresses travel by any means that the program has: here, a socket pair. */
static tagwire_endpoint meet(tagwire_worker *worker, int channel) {
    const void *mine;
    uint64_t length;
    check(tagwire_worker_address(worker, &mine, &length));
    char theirs[TAGWIRE_LONGEST_ADDRESS];
    ssize_t got = write(channel, mine, length) < 0 ? -1 : read(channel, theirs, sizeof theirs);
    if (got < 0) {
        perror("exchanging addresses");
        exit(1);
    }
    tagwire_endpoint peer;
    check(tagwire_endpoint_open(worker, theirs, got, &peer));
    return peer;
}

static void say(tagwire_worker *worker, tagwire_endpoint peer, uint64_t tag, const char *text) {
    tagwire_request request = {0};
    tagwire_key key = {.low = tag};
    tagwire_status status = tagwire_send(worker, peer, key, text, strlen(text), &request);
    if (status == TAGWIRE_PENDING) status = tagwire_request_wait(worker, &request, TAGWIRE_FOREVER);
    check(status);
}

static void hear(tagwire_worker *worker, tagwire_endpoint peer, uint64_t tag) {
    tagwire_selector wanted = {.key.low = tag, .mask.low = UINT64_MAX, .endpoint = peer};
    tagwire_result result;
    char text[64];
    check(tagwire_receive_blocking(worker, &wanted, text, sizeof text, TAGWIRE_FOREVER, &result));
    printf("tag %d: %.*s\n", (int)result.key.low, (int)result.length, text);
    fflush(stdout);
}

int main(void) {
    int channel[2];
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) < 0 ? -1 : fork();
    if (child < 0) {
        perror("starting the second process");
        return 1;
    }
    close(channel[child != 0]);

    tagwire_context *context;
    tagwire_worker *worker;
    check(tagwire_context_create(NULL, &context));
    check(tagwire_worker_create(context, NULL, &worker));
    tagwire_endpoint peer = meet(worker, channel[child == 0]);

    if (child) {
        say(worker, peer, QUESTION, "what is six times seven?");
        say(worker, peer, GREETING, "hello");
        hear(worker, peer, ANSWER);
    } else {
        /* The tag picks the message, whatever the order in which they came. */
        hear(worker, peer, GREETING);
        hear(worker, peer, QUESTION);
        say(worker, peer, ANSWER, "42");
    }

    tagwire_worker_destroy(worker);
    tagwire_context_destroy(context);
    int status = 0;
    return child && (waitpid(child, &status, 0) < 0 || status != 0);
}
