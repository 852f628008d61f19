/* One process reads, writes and updates the memory of another, which takes no part.
 *
 *     cc one_sided.c $(pkg-config --cflags --libs tagwire) -o one_sided && ./one_sided
 */
#define _POSIX_C_SOURCE 200809L
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tagwire.h>
#include <unistd.h>

struct board {
    char question[32], answer[8];
    uint64_t visits;
};

/* What a peer needs. Bytes past the end of an address or a key are ignored. */
struct invitation {
    char address[TAGWIRE_LONGEST_ADDRESS], key[TAGWIRE_LONGEST_REGION_KEY];
};

static void check(tagwire_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", tagwire_status_text(status), tagwire_last_error());
        exit(1);
    }
}

static void be_target(tagwire_worker *worker, int channel) {
    static struct board board = {.question = "what is six times seven?", .visits = 9};
    struct invitation card = {0};
    tagwire_region region;
    const void *address;
    uint64_t length;
    check(tagwire_worker_address(worker, &address, &length));
    memcpy(card.address, address, length);
    /* With tagwire_region_allocate, a peer on this host would use plain loads and stores. */
    check(tagwire_region_register(worker, &board, sizeof board, TAGWIRE_RIGHT_ALL, &region));
    check(
        tagwire_region_key(worker, region, TAGWIRE_RIGHT_ALL, card.key, sizeof card.key, &length));

    /* It stays outside the library until the origin has left. */
    if (write(channel, &card, sizeof card) < 0 || read(channel, &card, 1) < 0) exit(1);
    check(tagwire_region_destroy(worker, region));
    printf("target has: %s, after %d visits\n", board.answer, (int)board.visits);
}

static void be_origin(tagwire_worker *worker, int channel) {
    struct invitation card;
    tagwire_endpoint peer;
    tagwire_remote board;
    if (read(channel, &card, sizeof card) != sizeof card) exit(1);
    check(tagwire_endpoint_open(worker, card.address, sizeof card.address, &peer));
    check(tagwire_remote_open(worker, peer, card.key, sizeof card.key, &board));

    /* These have no requests of their own: the flush tells when all are done. */
    char question[32];
    uint64_t one = 1, visits;
    check(tagwire_get(worker, board, offsetof(struct board, question), question, 32, NULL));
    check(tagwire_put(worker, board, offsetof(struct board, answer), "42", 3, NULL));
    check(tagwire_atomic(worker, board, offsetof(struct board, visits), TAGWIRE_OP_ADD,
                         TAGWIRE_TYPE_UINT64, &one, NULL, &visits, NULL));
    tagwire_request request = {0};
    tagwire_status status = tagwire_endpoint_flush(worker, peer, 0, &request);
    if (status == TAGWIRE_PENDING) status = tagwire_request_wait(worker, &request, TAGWIRE_FOREVER);
    check(status);
    printf("visitor %d read: %s\n", (int)visits + 1, question);

    if (tagwire_put(worker, board, sizeof(struct board), "!", 1, NULL) ==
        TAGWIRE_ERROR_OUT_OF_BOUNDS)
        printf("refused: %s\n", tagwire_last_error());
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
    (child ? be_target : be_origin)(worker, channel[child == 0]);

    tagwire_worker_destroy(worker);
    tagwire_context_destroy(context);
    int status = 0;
    return child && (waitpid(child, &status, 0) < 0 || status != 0);
}
