/* Keeps peers from opening a process's descriptors through /proc, so that they must connect to it
 * through its socket. */
#ifndef HIDDEN_H
#define HIDDEN_H

#include "harness.h"
#include <linux/capability.h>
#include <sys/syscall.h>

/* A privileged process may open anything, and has no limit on descriptors in flight. */
static inline void drop_privileges(void) {
    skip_under("qemu", "qemu lets no process change whether it is dumpable");
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    CHECK(syscall(SYS_capset, &header, none) == 0);
}

/* A child inherits this. A case must undo it before its end, where a leak checker traces it. */
static inline void set_hidden(int is_hidden) { CHECK(prctl(PR_SET_DUMPABLE, !is_hidden) == 0); }

#endif
