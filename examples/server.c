/* A server sees its clients' ids, talks with two of them and rejects the third.
 *
 *     cc server.c $(pkg-config --cflags --libs tagwire) -o server && ./server
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tagwire.h>
#include <unistd.h>

#define LIMIT_NS UINT64_C(10000000000)
enum { CLIENTS = 3, SEATS = 2 };

static void check(tagwire_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", tagwire_status_text(status), tagwire_last_error());
        exit(1);
    }
}

static tagwire_worker *new_worker(void) {
    tagwire_context *context;
    tagwire_worker *worker;
    check(tagwire_context_create(NULL, &context));
    check(tagwire_worker_create(context, NULL, &worker));
    tagwire_context_destroy(context);
    return worker;
}

static void say(tagwire_worker *worker, tagwire_endpoint peer, const char *text) {
    tagwire_request request = {0};
    tagwire_status sent =
        tagwire_send(worker, peer, (tagwire_key){0}, text, strlen(text), &request);
    check(sent == TAGWIRE_PENDING ? tagwire_request_wait(worker, &request, LIMIT_NS) : sent);
}

static void hear(tagwire_worker *worker, tagwire_endpoint peer, const char *who) {
    tagwire_selector wanted = {.endpoint = peer};
    tagwire_result result;
    char text[64];
    check(tagwire_receive_blocking(worker, &wanted, text, sizeof text, LIMIT_NS, &result));
    printf("%s heard: %.*s\n", who, (int)result.length, text);
}

static void be_client(const char *address, int id) {
    tagwire_worker *worker = new_worker();
    tagwire_connect_options options = {.size = sizeof options, .client_id = id};
    tagwire_endpoint server;
    check(tagwire_endpoint_connect(worker, address, &options, &server));
    tagwire_status answer = tagwire_endpoint_wait(worker, server, LIMIT_NS);
    if (answer == TAGWIRE_ERROR_REJECTED) {
        printf("client %d was turned away: %s\n", id, tagwire_last_error());
    } else {
        check(answer);
        hear(worker, server, "client");
        say(worker, server, "thank you");
    }
    tagwire_worker_destroy(worker);
}

static void serve_one(tagwire_worker *worker, tagwire_listener listener) {
    tagwire_client *client;
    tagwire_client_info info;
    check(tagwire_listener_next(worker, listener, LIMIT_NS, &client, &info));
    printf("server sees client %d at %s\n", (int)info.client_id, info.address);
    if (info.client_id > SEATS) {
        tagwire_client_reject(client, "no seats left");
        return;
    }
    tagwire_endpoint peer;
    check(tagwire_client_accept(client, worker, &peer));
    say(worker, peer, "welcome");
    hear(worker, peer, "server");
    check(tagwire_endpoint_close(worker, peer));
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    tagwire_worker *worker = new_worker();
    tagwire_listener listener;
    char address[64];
    check(tagwire_listener_open(worker, "127.0.0.1:0", NULL, &listener));
    check(tagwire_listener_address(worker, listener, address, sizeof address));

    int status = 0;
    for (int id = 1; id <= CLIENTS && status == 0; id++) {
        pid_t child = fork();
        if (child < 0) {
            perror("starting a client");
            return 1;
        }
        if (child == 0) {
            be_client(address, id);
            fflush(stdout);
            _exit(0);
        }
        serve_one(worker, listener);
        waitpid(child, &status, 0);
    }
    tagwire_worker_destroy(worker);
    return status != 0;
}
