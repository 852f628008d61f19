/* Every layout is sent to every other, by every protocol. */
#include "harness.h"

enum { LAYOUTS = 4, BLOCK = 5, ACROSS = 3, ROW = 32, ROW_BYTES = BLOCK * ACROSS };
static const size_t ROWS[] = {0, 1, 250, 2000, 40000};

/* A message of whole rows, spread over memory that is otherwise zero. */
struct spread {
    tagwire_data data;
    size_t length, extent, packed;
    unsigned char *memory;
    tagwire_iovec iovec[4];
    tagwire_dimension dimensions[2];
};

static unsigned char *place(struct spread *spread, size_t at) {
    size_t third = spread->length / 3;
    switch (spread->data.layout) {
    case TAGWIRE_LAYOUT_IOVEC: return spread->memory + (2 - at / third) * (third + 1) + at % third;
    case TAGWIRE_LAYOUT_STRIDED:
        return spread->memory + spread->extent - (at / ROW_BYTES + 1) * ROW +
               at % ROW_BYTES / BLOCK * 8 + at % BLOCK;
    default: return spread->memory + at;
    }
}

static unsigned char *next_bytes(struct spread *spread, uint64_t offset, uint64_t length) {
    CHECK(offset == spread->packed && offset + length <= spread->length);
    spread->packed += length;
    return spread->memory + offset;
}

static int32_t pack(void *spread, uint64_t offset, void *into, uint64_t length) {
    memcpy(into, next_bytes(spread, offset, length), length);
    return 0;
}

static int32_t unpack(void *spread, uint64_t offset, const void *from, uint64_t length) {
    memcpy(next_bytes(spread, offset, length), from, length);
    return 0;
}

static void lay_out(struct spread *spread, uint64_t layout, size_t rows) {
    *spread = (struct spread){.length = rows * ROW_BYTES, .extent = (rows + 1) * ROW};
    spread->memory = blank(spread->extent);
    tagwire_data *data = &spread->data;
    *data = *DATA(.layout = layout, .start = spread->memory, .length = spread->length);
    if (layout == TAGWIRE_LAYOUT_IOVEC) {
        /* The runs go backwards through memory, and the first is empty. */
        size_t third = spread->length / 3;
        for (size_t run = 1; run < 4; run++)
            spread->iovec[run] = (tagwire_iovec){spread->memory + (3 - run) * (third + 1), third};
        *data = *DATA(.layout = layout, .count = 4, .iovec = spread->iovec);
    } else if (layout == TAGWIRE_LAYOUT_STRIDED) {
        spread->dimensions[0] = (tagwire_dimension){ACROSS, 8};
        spread->dimensions[1] = (tagwire_dimension){rows, -ROW};
        *data = *DATA(.layout = layout, .start = place(spread, 0), .length = BLOCK, .count = 2,
                      .dimensions = spread->dimensions);
    } else if (layout == TAGWIRE_LAYOUT_CALLBACKS) {
        *data = *DATA(.layout = layout, .length = spread->length, .pack = pack, .unpack = unpack,
                      .argument = spread);
    }
}

static void send_all(struct peer to) {
    for (size_t tag = 0; tag < COUNT(ROWS) * LAYOUTS * LAYOUTS * 2; tag++) {
        struct spread spread;
        tagwire_request request = {0};
        lay_out(&spread, tag / 2 % LAYOUTS, ROWS[tag / 2 / LAYOUTS / LAYOUTS]);
        for (size_t at = 0; at < spread.length; at++) *place(&spread, at) = byte_at(tag, at);
        uint64_t flags = tag % 3 ? 0 : TAGWIRE_SEND_SYNCHRONOUS;
        OK(finish(tagwire_send_data(worker, to.endpoint, KEY(tag), &spread.data, flags, &request),
                  &request));
        free(spread.memory);
    }
}

/* Every second buffer is too short, and gets the start of its message. */
static void every_pair(const char *transports) {
    setenv("TAGWIRE_TRANSPORTS", transports, 1);
    struct peer sender = spawn("sender", send_all);
    for (size_t tag = 0; tag < COUNT(ROWS) * LAYOUTS * LAYOUTS * 2; tag++) {
        struct spread spread;
        tagwire_request request = {0};
        size_t sent = ROWS[tag / 2 / LAYOUTS / LAYOUTS], rows = tag % 2 ? sent / 2 : sent;
        lay_out(&spread, tag / 2 / LAYOUTS % LAYOUTS, rows);
        EXPECT(finish(tagwire_receive_data(worker, FROM(0, tag), &spread.data, &request), &request),
               rows < sent ? TAGWIRE_ERROR_TRUNCATED : TAGWIRE_OK);
        CHECK(request.result.length == sent * ROW_BYTES);
        for (size_t at = 0; at < spread.length; at++) *place(&spread, at) ^= byte_at(tag, at);
        for (size_t at = 0; at < spread.extent; at++)
            if (spread.memory[at]) FAIL("tag %zu: byte %zu of the memory is wrong", tag, at);
        free(spread.memory);
    }
    join(sender);
}

int main(void) {
    RUN(every_pair("shm,cma"));
    RUN(every_pair("shm"));
    return failures;
}
