/* Makes system calls fail with EPERM, as a container's seccomp filter does. */
#ifndef SUPPORT_SECCOMP_H
#define SUPPORT_SECCOMP_H

#include "check.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

/* A filter also covers the threads and processes that are started later from one that it covers. */
enum filter_scope { THIS_THREAD, EVERY_THREAD };

static inline void forbid_calls(enum filter_scope scope, unsigned one, unsigned other) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, one, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, other, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    /* valgrind passes the prctl on, and does not know the newer system call. */
    if (scope == THIS_THREAD)
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    else
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) ==
              0);
}

static inline void forbid_call(unsigned call) { forbid_calls(THIS_THREAD, call, call); }

static inline void forbid_cma(enum filter_scope scope) {
    forbid_calls(scope, SYS_process_vm_readv, SYS_process_vm_writev);
    CHECK(process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) == -1 && errno == EPERM);
    CHECK(process_vm_writev(getpid(), NULL, 0, NULL, 0, 0) == -1 && errno == EPERM);
}

#endif
