/* The part of KNEM's ABI 0x0d that the stand-in has, declared apart from the library's own. */
#ifndef ABI_H
#define ABI_H

#include <stdint.h>
#include <sys/ioctl.h>

enum { KNEM_ABI = 0x0d, COPY_SUCCEEDED = 1, COPY_FAILED = 2 };

struct info {
    uint32_t abi, features, ignored_flags, forced_flags;
};

struct creation {
    uint64_t spans;
    uint32_t span_count, flags, protection, padding;
    uint64_t cookie;
};

struct inline_copy {
    uint64_t spans;
    uint32_t span_count, writes;
    uint64_t cookie, offset;
    uint32_t flags, status, status_index, padding;
};

#define GET_INFO _IOW('K', 0x10, struct info)
#define CREATE_REGION _IOWR('K', 0x21, struct creation)
#define DESTROY_REGION _IOR('K', 0x22, uint64_t)
#define INLINE_COPY _IOR('K', 0x33, struct inline_copy)

#endif
