/* What the verbs tests share. A program that includes it, and is linked with -rdynamic, stands
 * between the plugin and libibverbs: it counts the calls, and passes each on to the real device. */
#ifndef VERBS_H
#define VERBS_H

#include "rma.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#undef ibv_reg_mr_iova

static struct {
    _Atomic long pairs, registrations, live_registrations, receives;
    _Atomic long sends, inline_sends, signalled_sends, atomics, read_backs, trial_bytes;
    /* Registrations with relaxed ordering, and those of them that a peer may write. */
    _Atomic long relaxed, relaxed_and_writable;
    /* Of the buffer that starts there. */
    void *watched;
    _Atomic long watched_registrations;
    /* By the number in the device's name. */
    _Atomic long read_bytes[2], written_bytes[2];
    /* The addresses by which peers name the regions that they may write. */
    uint64_t aliases[4];
    _Atomic size_t alias_count;
    struct ibv_ah_attr route;
    int mtu;
    /* Switches. */
    bool claims_global_atomics, refuses_pairs;
    /* So many writes that have arrived complete as if their acknowledgements had been lost. */
    _Atomic int lost_acknowledgements;
    const char *device_without_pairs;
    /* Where this answers with another address, that one's pages are registered in its place. */
    void *(*peer_memory)(void *start);
} spy;

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static struct ibv_context_ops real_ops;

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
    int device = pair->context->device->name[3] - '0';
    long length = work->num_sge ? work->sg_list->length : 0;
    /* A pair's first work is its trial. The plugin has no use for the context's high bits. */
    bool is_first = !((uintptr_t)pair->qp_context & 0x100);
    pair->qp_context = (void *)((uintptr_t)pair->qp_context | 0x100);
    if (work->opcode == IBV_WR_SEND) {
        spy.sends++;
        spy.inline_sends += (work->send_flags & IBV_SEND_INLINE) != 0;
        spy.signalled_sends += (work->send_flags & IBV_SEND_SIGNALED) != 0;
    } else if (is_first && length > 1) {
        spy.trial_bytes = length;
    } else if (work->opcode == IBV_WR_RDMA_READ && length == 1) {
        spy.read_backs++;
    } else if (work->opcode == IBV_WR_RDMA_READ) {
        spy.read_bytes[device] += length;
    } else if (work->opcode == IBV_WR_RDMA_WRITE) {
        spy.written_bytes[device] += length;
    } else {
        spy.atomics++;
    }
    return real_ops.post_send(pair, work, bad);
}

static int poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *completions) {
    int count = real_ops.poll_cq(queue, most, completions);
    for (struct ibv_wc *it = completions; it < completions + count; it++)
        if (!it->status && it->opcode == IBV_WC_RDMA_WRITE && spy.lost_acknowledgements) {
            spy.lost_acknowledgements--;
            it->status = IBV_WC_RETRY_EXC_ERR;
        }
    return count;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (context) {
        real_ops = context->ops;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
    }
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device) {
    int error = REAL(ibv_query_device)(context, device);
    if (spy.claims_global_atomics) device->atomic_cap = IBV_ATOMIC_GLOB;
    return error;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *plan) {
    if (spy.refuses_pairs) return errno = EINVAL, NULL;
    if (spy.device_without_pairs &&
        !strcmp(domain->context->device->name, spy.device_without_pairs))
        return errno = ENOMEM, NULL;
    spy.pairs++;
    spy.receives += !plan->srq;
    return REAL(ibv_create_qp)(domain, plan);
}

int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *to, int mask) {
    if (mask & IBV_QP_AV) {
        spy.route = to->ah_attr;
        spy.mtu = to->path_mtu;
    }
    return REAL(ibv_modify_qp)(pair, to, mask);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *domain, void *start, size_t length, uint64_t alias,
                               int access) {
    void *pages = spy.peer_memory ? spy.peer_memory(start) : start;
    struct ibv_mr *region = ibv_reg_mr_iova2(domain, pages, length, alias, access);
    if (access & IBV_ACCESS_REMOTE_WRITE)
        spy.aliases[spy.alias_count++ % COUNT(spy.aliases)] = alias;
    spy.relaxed += (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    spy.relaxed_and_writable += access & IBV_ACCESS_RELAXED_ORDERING &&
                                access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    spy.registrations += region != NULL;
    spy.live_registrations += region != NULL;
    spy.watched_registrations += region && start == spy.watched;
    return region;
}

/* Software RoCE takes no dma-buf, so the stand-in driver's is mapped and its pages are registered.
 */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t length,
                                 uint64_t alias, int file, int access) {
    char *pages = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                       lseek(file, 0, SEEK_CUR));
    CHECK(pages != MAP_FAILED && offset % 4096 == alias % 4096);
    return ibv_reg_mr_iova(domain, pages + offset, length, alias, access);
}

int ibv_dereg_mr(struct ibv_mr *region) {
    spy.live_registrations--;
    return REAL(ibv_dereg_mr)(region);
}

static inline long bytes_read(void) { return spy.read_bytes[0] + spy.read_bytes[1]; }

static inline long bytes_written(void) { return spy.written_bytes[0] + spy.written_bytes[1]; }

/* The kernel's own count, for all processes. */
static inline long counter_of(int device, const char *counter) {
    char name[100];
    long count;
    sprintf(name, "/sys/class/infiniband/rxe%d/ports/1/hw_counters/%s", device, counter);
    usleep(30000); /* The kernel keeps a reading for 10 ms. */
    FILE *file = fopen(name, "r");
    CHECK(file && fscanf(file, "%ld", &count) == 1 && fclose(file) == 0);
    return count;
}

static inline long packets_sent(int device) { return counter_of(device, "sent_pkts"); }

/* Its standard error goes to a file until then, and so does that of peers spawned meanwhile. */
static int captured = -1, uncaptured;

static inline void capture_log(void) {
    set("TAGWIRE_LOG", "warn");
    CHECK((captured = memfd_create("log", 0)) >= 0 && (uncaptured = dup(2)) >= 0);
    CHECK(dup2(captured, 2) == 2);
}

static inline const char *captured_log(void) {
    static char text[8192];
    CHECK(dup2(uncaptured, 2) == 2 && pread(captured, text, sizeof text - 1, 0) >= 0);
    return text;
}

/* Whether only the cases for `make test` are wanted. */
static inline bool is_short(int count, char **arguments) {
    return count > 1 && !strcmp(arguments[1], "short");
}

#define RUN_ON_VERBS(call) RUN((set("TAGWIRE_TRANSPORTS", "verbs,self"), call))

#endif
