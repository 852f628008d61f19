#include "events.h"

#include "table.h"

#include <inttypes.h>
#include <sys/mman.h>

/* The ranks of a job share this many events, so that the collector's memory is bounded too. */
enum { JOB_EVENTS = 1 << 21, FEWEST_EVENTS = 1 << 10, MOST_EVENTS = 1 << 14 };

typedef struct {
    ticks_t posted, began, waited, weight;
    int peer;
    uint32_t channel, number;
    uint16_t role, call;
} event_t;

static event_t *events;
static size_t count, capacity;
static ticks_t threshold;

bool events_open(void) {
    capacity = JOB_EVENTS / recorder.size;
    if (capacity < FEWEST_EVENTS) capacity = FEWEST_EVENTS;
    if (capacity > MOST_EVENTS) capacity = MOST_EVENTS;
    /* The pages come now, so that the program does not wait for them between its calls. */
    events = mmap(NULL, capacity * sizeof *events, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return events != MAP_FAILED;
}

static inline bool is_kept(ticks_t weight, uint32_t number) {
    return weight >= (ticks_t)((unsigned __int128)threshold * (uint64_t)(number * GOLDEN) >> 64);
}

static void make_room(void) {
    while (count > capacity / 4 * 3 && threshold < 1ull << 62) {
        threshold = threshold ? 2 * threshold : 1024;
        size_t kept = 0;
        /* A branch here would be mispredicted half of the time. */
        for (size_t i = 0; i < count; i++) {
            events[kept] = events[i];
            kept += is_kept(events[i].weight, events[i].number);
        }
        count = kept;
    }
}

static __attribute__((noinline)) void keep(const operation_t *operation, const span_t *wait,
                                           ticks_t weight) {
    if (count == capacity) make_room();
    if (count == capacity || !is_kept(weight, operation->number)) return;
    events[count++] = (event_t){.posted = operation->posted,
                                .began = wait ? wait->began : operation->posted,
                                .waited = wait ? wait->ended - wait->began : 0,
                                .weight = weight,
                                .peer = operation->peer,
                                .channel = operation->channel,
                                .number = operation->number,
                                .role = operation->role,
                                .call = wait ? wait->call->number : 0};
}

inline void offer_event(const operation_t *operation, span_t *wait) {
    ticks_t waited = wait ? wait->ended - wait->began : 0;
    ticks_t weight = waited > operation->gap ? waited : operation->gap;
    if (wait && !wait->has_offered) {
        wait->has_offered = true;
        wait->call->offered += waited;
    }
    if (UNLIKELY(is_kept(weight, operation->number))) keep(operation, wait, weight);
}

void write_events(FILE *out) {
    fprintf(out, "\"threshold\":%" PRIu64 ",\"events\":[", threshold);
    for (const event_t *it = events; it < events + count; it++)
        fprintf(out, "%s[%u,%d,%u,%u,%u,%" PRId64 ",%" PRId64 ",%" PRIu64 ",%" PRIu64 "]",
                it == events ? "" : ",", it->role, it->peer, it->channel, it->number, it->call,
                (int64_t)(it->posted - recorder.began), (int64_t)(it->began - recorder.began),
                it->waited, it->weight);
    fputc(']', out);
}
