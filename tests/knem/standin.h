/* The stand-in's state: a file, named by KNEM_STANDIN, that all its processes map. An empty file is
 * a working device. */
#ifndef STANDIN_H
#define STANDIN_H

#include <stdint.h>

enum { MOST_CONTEXTS = 64, MOST_REGIONS = 256, MOST_SPANS = 4 };

struct span {
    uint64_t start, length;
};

struct region {
    uint32_t span_count, protection;
    struct span spans[MOST_SPANS];
};

/* One for each time that the device was opened. */
struct context {
    int32_t pid;
    uint32_t mask;
    struct region regions[MOST_REGIONS];
};

struct standin {
    /* A region that goes only because its descriptor is closed does not count as destroyed. */
    _Atomic uint64_t created, destroyed;
    _Atomic uint64_t bytes_read, bytes_written;
    /* Requests that a careful user never makes, whether or not the driver would refuse them. */
    _Atomic uint64_t misuses;

    /* What tests can set. Zero is normal. */
    _Atomic int abi, forced_flags, open_errno, create_errno, copy_errno, copies_fail;
    /* While the first is set, a long copy stops halfway and sets the second. */
    _Atomic int holds_copies, is_holding;

    struct context contexts[MOST_CONTEXTS];
};

struct standin *knem_standin(void);

/* The regions that can be reached now and have just this protection; or any, for -1. */
int knem_standin_regions(int protection);

#endif
