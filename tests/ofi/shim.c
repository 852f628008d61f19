/* A preloaded library that makes libfabric's tcp provider behave as OFI_SHIM says: like cxi, efa or
 * opx, as their manual pages describe them. It aborts on any call that breaks one of their rules.
 *
 * Under each name it reorders messages, is now and then out of room, and uses all of a context.
 * It also sends copies of short messages with a wrong token, or with OFI_SHIM_SENDS=repeat the
 * right one. With OFI_SHIM_SENDS=fail no send gets through, and with
 * OFI_SHIM_SENDS=lose no injected one of LOST_BYTES. An endpoint that closes adds a line for
 * each kind of operation that it has seen to the file OFI_SHIM_REPORT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../cuda/standin/controls.h"

#define RULE(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "the shim's rule is broken: %s\n", #holds), abort()))
#define OWNER(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#define REAL(function) ((__typeof__(&function))find("libfabric.so.1", #function))

enum { COMPLETION_DATA_BYTES = 4, TOKEN_OFFSET = 16, KEY_SHIFT = 16, SCRIBBLE = 0xa5, PAGE = 4096 };
/* This is a header of 40 bytes and a payload of 13. */
enum { LOST_BYTES = 53 };

static const struct personality {
    const char *name;
    uint64_t mode, caps;
    int mr_mode;
    size_t key_bytes;
    bool has_wait_descriptor, needs_event_queue;
} PERSONALITIES[] = {
    {"cxi", 0, 0, FI_MR_ENDPOINT | FI_MR_ALLOCATED, 4, false, false},
    {"efa", FI_CONTEXT2, FI_HMEM,
     FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM, 8, true, true},
    {"opx", FI_CONTEXT2, 0, 0, 8, false, false},
};

/* Each object of the tcp provider's is given tables of functions that lie in one of these. */
struct shim {
    struct fi_ops_fabric fabric_ops, real_fabric;
    struct fi_ops_domain domain_ops, real_domain;
    struct fi_ops_mr mr_ops, real_mr;
    struct fi_ops_cq cq_ops, real_cq;
    struct fi_ops ep_ops, real_ep;
    struct fi_ops_msg msg_ops, real_msg;
    struct fi_ops_rma rma_ops, real_rma;
    struct fi_info *info;
    struct fid_ep *ep;
    bool has_event_queue;
    unsigned calls, bound, keys, reordered, reads, writes, device_registrations;
    /* The send that others are to overtake. An injected one has no context. */
    struct {
        bool is_there;
        char injected[4096];
        const void *bytes;
        size_t length;
        fi_addr_t peer;
        void *context;
    } held;
};

struct registration {
    struct fid_mr mr, *real;
    struct shim *shim;
    uint64_t access;
    /* The host reaches device memory at `alias`, which is within `mapping`. */
    char *start, *alias, *mapping;
    size_t length, mapped;
    bool is_bound, is_enabled;
};

static void *find(const char *library, const char *name) {
    void *found = dlsym(dlopen(library, RTLD_NOW | RTLD_NOLOAD), name);
    RULE(found);
    return found;
}

static const struct personality *personality(void) {
    for (size_t at = 0;; at++) {
        RULE(at < sizeof PERSONALITIES / sizeof *PERSONALITIES);
        if (!strcmp(getenv("OFI_SHIM"), PERSONALITIES[at].name)) return &PERSONALITIES[at];
    }
}

static bool has(int mr_mode) { return personality()->mr_mode & mr_mode; }

static bool sends(const char *how) {
    return getenv("OFI_SHIM_SENDS") && !strcmp(getenv("OFI_SHIM_SENDS"), how);
}

/* Registrations */

static int close_registration(struct fid *fid) {
    struct registration *it = OWNER(fid, struct registration, mr.fid);
    RULE(fi_close(&it->real->fid) == 0);
    if (it->mapping) munmap(it->mapping, it->mapped);
    it->shim->bound -= it->is_bound;
    explicit_bzero(it, sizeof *it);
    free(it);
    return 0;
}

static int bind_registration(struct fid *fid, struct fid *ep, uint64_t flags) {
    struct registration *it = OWNER(fid, struct registration, mr.fid);
    RULE(has(FI_MR_ENDPOINT) && ep == &it->shim->ep->fid && !flags && !it->is_bound);
    it->is_bound = true;
    it->shim->bound++;
    return 0;
}

/* Until then the key is useless. */
static int enable_registration(struct fid *fid, int command, void *argument) {
    struct registration *it = OWNER(fid, struct registration, mr.fid);
    RULE(command == FI_ENABLE && !argument && it->is_bound);
    it->is_enabled = true;
    it->mr.key = fi_mr_key(it->real);
    return 0;
}

/* The stand-in for CUDA exports device memory as a plain file. */
static bool map_device_memory(struct registration *it) {
    static const char driver[] = "libcuda.so.1";
    enum { CONTEXT_ATTRIBUTE = 1, DMA_BUF = 1 };
    int (*attributes)(unsigned, int *, void **, char *) = find(driver, "cuPointerGetAttributes");
    int (*push)(void *) = find(driver, "cuCtxPushCurrent_v2");
    int (*pop)(void **) = find(driver, "cuCtxPopCurrent_v2");
    int (*export)(int *, char *, size_t, int, uint64_t) =
        find(driver, "cuMemGetHandleForAddressRange");
    ((struct standin *)find(driver, "cuda_standin"))->has_dma_buf = 1;
    size_t skew = (uintptr_t)it->start % PAGE;
    void *context = NULL;
    int file;
    it->mapped = (skew + it->length + PAGE - 1) / PAGE * PAGE;
    attributes(1, &(int){CONTEXT_ATTRIBUTE}, &(void *){&context}, it->start);
    if (!context || push(context)) return false;
    int error = export(&file, it->start - skew, it->mapped, DMA_BUF, 0);
    pop(&context);
    if (error) return false;
    off_t offset = lseek(file, 0, SEEK_CUR);
    it->mapping = mmap(NULL, it->mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    RULE(it->mapping != MAP_FAILED && close(file) == 0);
    it->alias = it->mapping + skew;
    it->shim->device_registrations++;
    return true;
}

/* The tcp provider counts offsets, so a key for virtual addresses also holds the start. */
static int register_memory(struct fid *domain, const struct fi_mr_attr *wanted, uint64_t flags,
                           struct fid_mr **made) {
    static struct fi_ops ops = {.size = sizeof ops,
                                .close = close_registration,
                                .bind = bind_registration,
                                .control = enable_registration};
    struct shim *shim = OWNER(OWNER(domain, struct fid_domain, fid)->mr, struct shim, mr_ops);
    struct registration *it = calloc(1, sizeof *it);
    RULE(it && wanted->iov_count == 1 && !wanted->offset);
    RULE(personality()->key_bytes == 8 || wanted->requested_key >> 32 == 0);
    RULE(wanted->iface == FI_HMEM_SYSTEM || (wanted->iface == FI_HMEM_CUDA && has(FI_MR_HMEM)));
    it->shim = shim;
    it->access = wanted->access;
    it->alias = it->start = wanted->mr_iov->iov_base;
    it->length = wanted->mr_iov->iov_len;
    if (wanted->iface == FI_HMEM_CUDA && !map_device_memory(it)) return free(it), -FI_EFAULT;
    struct fi_mr_attr real = *wanted;
    real.mr_iov = &(struct iovec){it->alias, it->length};
    real.iface = FI_HMEM_SYSTEM;
    int error;
    do {
        if (has(FI_MR_PROV_KEY))
            real.requested_key = (uint64_t)it->start << KEY_SHIFT | (uint16_t)shim->keys++;
        error = shim->real_mr.regattr(domain, &real, flags, &it->real);
    } while (error == -FI_ENOKEY && has(FI_MR_PROV_KEY));
    RULE(!error);
    it->is_enabled = !has(FI_MR_ENDPOINT);
    it->mr = (struct fid_mr){{FI_CLASS_MR, NULL, &ops}, it, FI_KEY_NOTAVAIL};
    if (it->is_enabled) it->mr.key = fi_mr_key(it->real);
    *made = &it->mr;
    return 0;
}

/* Operations */

/* Checks an operation's local memory, and returns where the host reaches it. */
static void *local(const void *start, size_t length, void *descriptor, uint64_t access) {
    const struct registration *it = descriptor;
    RULE(it || !has(FI_MR_LOCAL));
    if (!it) return (void *)start;
    size_t offset = (const char *)start - it->start;
    RULE(it->is_enabled && it->access & access);
    RULE(offset <= it->length && length <= it->length - offset);
    return it->alias + offset;
}

static uint64_t remote(uint64_t address, uint64_t key) {
    RULE(key != FI_KEY_NOTAVAIL);
    return has(FI_MR_VIRT_ADDR) ? address - (key >> KEY_SHIFT) : address;
}

static void *take(void *context) {
    RULE(context && (uintptr_t)context % 8 == 0);
    return memset(context, SCRIBBLE, sizeof(struct fi_context2));
}

static bool is_full(struct shim *shim) { return ++shim->calls % 23 == 0; }

static ssize_t pass_on(struct shim *shim, const void *bytes, size_t length, fi_addr_t peer,
                       void *context) {
    return context ? shim->real_msg.send(shim->ep, bytes, length, NULL, peer, context)
                   : shim->real_msg.inject(shim->ep, bytes, length, peer);
}

static void release_held(struct shim *shim) {
    __typeof__(shim->held) *it = &shim->held;
    if (it->is_there)
        it->is_there = pass_on(shim, it->bytes, it->length, it->peer, it->context) == -FI_EAGAIN;
}

/* A held send is overtaken by up to three others, and goes at the next poll at the latest. */
static ssize_t transmit(struct fid_ep *ep, const void *bytes, size_t length, fi_addr_t peer,
                        void *context) {
    struct shim *shim = OWNER(ep->msg, struct shim, msg_ops);
    if (sends("fail")) return -FI_EHOSTUNREACH;
    if (is_full(shim)) return -FI_EAGAIN;
    if (shim->calls % 5 == 0 && !shim->held.is_there) {
        shim->held.bytes = context ? bytes : memcpy(shim->held.injected, bytes, length);
        shim->held.length = length;
        shim->held.peer = peer;
        shim->held.context = context;
        shim->held.is_there = true;
        return 0;
    }
    ssize_t error = pass_on(shim, bytes, length, peer, context);
    shim->reordered += !error && shim->held.is_there && shim->held.peer == peer;
    if (shim->calls % 5 == 3) release_held(shim);
    return error;
}

static ssize_t send_message(struct fid_ep *ep, const void *bytes, size_t length, void *descriptor,
                            fi_addr_t peer, void *context) {
    return transmit(ep, local(bytes, length, descriptor, FI_SEND), length, peer, take(context));
}

static ssize_t inject(struct fid_ep *ep, const void *bytes, size_t length, fi_addr_t peer) {
    RULE(length <= OWNER(ep->msg, struct shim, msg_ops)->info->tx_attr->inject_size);
    struct shim *shim = OWNER(ep->msg, struct shim, msg_ops);
    if (length == LOST_BYTES && sends("lose")) return 0;
    if (shim->calls % 7 == 0) {
        char copy[sizeof shim->held.injected];
        ((char *)memcpy(copy, bytes, length))[TOKEN_OFFSET] ^= !sends("repeat");
        pass_on(shim, copy, length, peer, NULL);
    }
    return transmit(ep, bytes, length, peer, NULL);
}

static ssize_t receive(struct fid_ep *ep, void *bytes, size_t length, void *descriptor,
                       fi_addr_t peer, void *context) {
    struct shim *shim = OWNER(ep->msg, struct shim, msg_ops);
    bytes = local(bytes, length, descriptor, FI_RECV);
    if (is_full(shim)) return -FI_EAGAIN;
    return shim->real_msg.recv(ep, bytes, length, NULL, peer, take(context));
}

static ssize_t read_remote(struct fid_ep *ep, void *bytes, size_t length, void *descriptor,
                           fi_addr_t peer, uint64_t address, uint64_t key, void *context) {
    struct shim *shim = OWNER(ep->rma, struct shim, rma_ops);
    bytes = local(bytes, length, descriptor, FI_READ);
    if (is_full(shim)) return -FI_EAGAIN;
    shim->reads++;
    address = remote(address, key);
    return shim->real_rma.read(ep, bytes, length, NULL, peer, address, key, take(context));
}

static ssize_t write_remote(struct fid_ep *ep, const struct fi_msg_rma *wanted, uint64_t flags) {
    struct shim *shim = OWNER(ep->rma, struct shim, rma_ops);
    RULE(flags & FI_DELIVERY_COMPLETE && !(flags & FI_REMOTE_CQ_DATA));
    RULE(wanted->iov_count == 1 && wanted->rma_iov_count == 1);
    struct iovec bytes = *wanted->msg_iov;
    struct fi_rma_iov place = *wanted->rma_iov;
    bytes.iov_base = local(bytes.iov_base, bytes.iov_len, wanted->desc[0], FI_WRITE);
    place.addr = remote(place.addr, place.key);
    if (is_full(shim)) return -FI_EAGAIN;
    shim->writes++;
    struct fi_msg_rma real = {&bytes, NULL, 1, wanted->addr, &place, 1, take(wanted->context), 0};
    return shim->real_rma.writemsg(ep, &real, flags);
}

static ssize_t read_queue(struct fid_cq *cq, void *room, size_t most) {
    struct shim *shim = OWNER(cq->ops, struct shim, cq_ops);
    release_held(shim);
    ssize_t count = shim->real_cq.read(cq, room, most);
    for (ssize_t at = 0; at < count; at++) {
        unsigned char *context = ((struct fi_cq_msg_entry *)room)[at].op_context;
        for (size_t byte = 0; byte < sizeof(struct fi_context2); byte++)
            RULE(context[byte] == SCRIBBLE);
        memset(context, 0, sizeof(struct fi_context2));
    }
    return count;
}

static int try_wait(struct fid_fabric *fabric, struct fid **queues, int count) {
    struct shim *shim = OWNER(fabric->ops, struct shim, fabric_ops);
    RULE(personality()->has_wait_descriptor);
    return shim->held.is_there ? -FI_EAGAIN : shim->real_fabric.trywait(fabric, queues, count);
}

/* Objects */

static int bind_endpoint(struct fid *ep, struct fid *other, uint64_t flags) {
    struct shim *shim = OWNER(ep->ops, struct shim, ep_ops);
    shim->has_event_queue |= other->fclass == FI_CLASS_EQ;
    return shim->real_ep.bind(ep, other, flags);
}

static int close_endpoint(struct fid *ep) {
    struct shim *shim = OWNER(ep->ops, struct shim, ep_ops);
    RULE(shim->bound == 0 && (shim->has_event_queue || !personality()->needs_event_queue));
    release_held(shim);
    shim->held.is_there = false;
    FILE *report = getenv("OFI_SHIM_REPORT") ? fopen(getenv("OFI_SHIM_REPORT"), "a") : NULL;
    if (report) {
        fprintf(report, "%s%s%s%s", shim->reordered ? "reordered\n" : "",
                shim->reads ? "read\n" : "", shim->writes ? "write\n" : "",
                shim->device_registrations ? "device\n" : "");
        fclose(report);
    }
    return shim->real_ep.close(ep);
}

/* Saves an object's table, and gives the object a copy that can be changed. */
#define WRAP(table, name) \
    (shim->real_##name = shim->name##_ops = *(table), (table) = &shim->name##_ops)

/* Any other way to send, such as one with completion data, is a null pointer. */
static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context) {
    struct shim *shim = OWNER(domain->ops, struct shim, domain_ops);
    RULE(info->ep_attr->type == FI_EP_RDM && !shim->ep);
    RULE(shim->real_domain.endpoint(domain, shim->info, ep, context) == 0);
    shim->ep = *ep;
    WRAP((*ep)->fid.ops, ep), WRAP((*ep)->msg, msg), WRAP((*ep)->rma, rma);
    shim->ep_ops.bind = bind_endpoint;
    shim->ep_ops.close = close_endpoint;
    shim->msg_ops = (struct fi_ops_msg){.recv = receive, .send = send_message, .inject = inject};
    shim->rma_ops = (struct fi_ops_rma){.read = read_remote, .writemsg = write_remote};
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *wanted, struct fid_cq **cq,
                      void *context) {
    struct shim *shim = OWNER(domain->ops, struct shim, domain_ops);
    if (wanted->wait_obj != FI_WAIT_NONE && !personality()->has_wait_descriptor) return -FI_ENOSYS;
    RULE(wanted->format == FI_CQ_FORMAT_MSG);
    RULE(shim->real_domain.cq_open(domain, wanted, cq, context) == 0);
    WRAP((*cq)->ops, cq);
    shim->cq_ops.read = read_queue;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context) {
    struct shim *shim = OWNER(fabric->ops, struct shim, fabric_ops);
    RULE(info->domain_attr->mr_mode == personality()->mr_mode);
    RULE(shim->real_fabric.domain(fabric, shim->info, domain, context) == 0);
    WRAP((*domain)->ops, domain), WRAP((*domain)->mr, mr);
    shim->domain_ops.cq_open = open_queue;
    shim->domain_ops.endpoint = open_endpoint;
    shim->mr_ops = (struct fi_ops_mr){.size = sizeof shim->mr_ops, .regattr = register_memory};
    return 0;
}

static struct fi_info *tcp_on_loopback(void) {
    struct fi_info *hints = REAL(fi_dupinfo)(NULL), *found;
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->name = strdup("lo");
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup("tcp");
    RULE(REAL(fi_getinfo)(FI_VERSION(1, 9), NULL, NULL, 0, hints, &found) == 0);
    REAL(fi_freeinfo)(hints);
    return found;
}

/* libfabric's own calls come here too, and are passed on. */
int fi_fabric(struct fi_fabric_attr *wanted, struct fid_fabric **fabric, void *context) {
    if (strcmp(wanted->prov_name, personality()->name))
        return REAL(fi_fabric)(wanted, fabric, context);
    struct shim *shim = calloc(1, sizeof *shim);
    RULE(shim);
    shim->info = tcp_on_loopback();
    RULE(REAL(fi_fabric)(shim->info->fabric_attr, fabric, context) == 0);
    WRAP((*fabric)->ops, fabric);
    shim->fabric_ops.domain = open_domain;
    shim->fabric_ops.trywait = try_wait;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **found) {
    const struct personality *it = personality();
    if (!hints || !hints->ep_attr || hints->ep_attr->type != FI_EP_RDM)
        return REAL(fi_getinfo)(version, node, service, flags, hints, found);
    const char *name = hints->fabric_attr->prov_name;
    if ((name && strcmp(name, it->name)) || hints->caps & ~(FI_MSG | FI_RMA | it->caps) ||
        it->mode & ~hints->mode || it->mr_mode & ~hints->domain_attr->mr_mode ||
        hints->tx_attr->msg_order || hints->rx_attr->msg_order ||
        hints->domain_attr->cq_data_size > COMPLETION_DATA_BYTES ||
        hints->domain_attr->data_progress == FI_PROGRESS_AUTO)
        return -FI_ENODATA;
    struct fi_info *all = tcp_on_loopback(), *info = *found = REAL(fi_dupinfo)(all);
    REAL(fi_freeinfo)(all);
    free(info->fabric_attr->prov_name);
    info->fabric_attr->prov_name = strdup(it->name);
    info->caps |= hints->caps;
    info->mode = it->mode;
    info->tx_attr->msg_order = info->rx_attr->msg_order = 0;
    info->domain_attr->mr_mode = it->mr_mode;
    info->domain_attr->mr_key_size = it->key_bytes;
    info->domain_attr->cq_data_size = COMPLETION_DATA_BYTES;
    return 0;
}
