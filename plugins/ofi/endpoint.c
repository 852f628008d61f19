/* One reliable-datagram endpoint, with a domain, an address vector and a completion queue of its
 * own. The library makes one call on it at a time. */
#include "domains.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* Before libfabric 1.5 this one value stood for three modes, and some providers still give it. */
enum { MR_BASIC = 1 };

struct registration {
    struct fid_mr *mr;
    LIST_ENTRY(registration) others;
};

struct endpoint {
    struct fid_ep *ep;
    struct fid_cq *cq;
    struct fid_av *av;
    struct fid_eq *eq;
    struct fid_domain *domain;
    struct fid_fabric *fabric;
    struct fi_info *info;
    int mr_mode;
    LIST_HEAD(, registration) registrations;
};

#define CLOSE(object) ((object) ? (void)fi_close(&(object)->fid) : (void)0)

static void deregister(struct registration *registration) {
    LIST_REMOVE(registration, others);
    CLOSE(registration->mr);
    free(registration);
}

static void deregister_all(struct endpoint *endpoint) {
    while (!LIST_EMPTY(&endpoint->registrations)) deregister(LIST_FIRST(&endpoint->registrations));
}

/* A registration that is bound to the endpoint keeps it from closing. Any other must outlast the
 * receives that are posted in it. */
static void close_endpoint(struct endpoint *endpoint) {
    if (endpoint->mr_mode & FI_MR_ENDPOINT) deregister_all(endpoint);
    CLOSE(endpoint->ep);
    deregister_all(endpoint);
    CLOSE(endpoint->av);
    CLOSE(endpoint->cq);
    CLOSE(endpoint->eq);
    CLOSE(endpoint->domain);
    CLOSE(endpoint->fabric);
    fi_freeinfo(endpoint->info);
    free(endpoint);
}

/* The queue has a wait descriptor if the provider can give one. */
static int open_queue(struct endpoint *endpoint, int *descriptor) {
    size_t size = endpoint->info->tx_attr->size + endpoint->info->rx_attr->size;
    struct fi_cq_attr wanted = {.size = size, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    struct fid_cq *cq;
    if (fi_cq_open(endpoint->domain, &wanted, &cq, NULL) == 0) {
        if (fi_control(&cq->fid, FI_GETWAIT, descriptor) == 0) {
            endpoint->cq = cq;
            return 0;
        }
        CLOSE(cq);
    }
    *descriptor = -1;
    wanted.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(endpoint->domain, &wanted, &endpoint->cq, NULL);
}

#define TRY(function, ...)                 \
    do {                                   \
        int error = function(__VA_ARGS__); \
        if (error) {                       \
            *failed_call = #function;      \
            return error;                  \
        }                                  \
    } while (0)

/* A call that fails may leave anything in its result, which must then not be closed. */
#define TRY_OPEN(field, function, ...)             \
    do {                                           \
        __typeof__(endpoint->field) opened;        \
        TRY(function, __VA_ARGS__, &opened, NULL); \
        endpoint->field = opened;                  \
    } while (0)

static int equip(struct endpoint *endpoint, struct limits *limits, const char **failed_call) {
    struct fi_info *info = endpoint->info;
    struct fi_av_attr av = {.type = info->domain_attr->av_type};
    struct fi_eq_attr eq = {.wait_obj = FI_WAIT_NONE};
    size_t length = ADDRESS_BYTES;
    TRY_OPEN(fabric, fi_fabric, info->fabric_attr);
    TRY_OPEN(domain, fi_domain, endpoint->fabric, info);
    TRY(open_queue, endpoint, &limits->wait_descriptor);
    TRY_OPEN(av, fi_av_open, endpoint->domain, &av);
    TRY_OPEN(ep, fi_endpoint, endpoint->domain, info);
    TRY(fi_ep_bind, endpoint->ep, &endpoint->av->fid, 0);
    TRY(fi_ep_bind, endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
    /* EFA aborts the process on an error that belongs to no operation, unless it has this queue. */
    if (strcmp(info->fabric_attr->prov_name, "efa") == 0) {
        TRY_OPEN(eq, fi_eq_open, endpoint->fabric, &eq);
        TRY(fi_ep_bind, endpoint->ep, &endpoint->eq->fid, 0);
    }
    TRY(fi_enable, endpoint->ep);
    TRY(fi_getname, &endpoint->ep->fid, limits->address, &length);
    limits->address_length = length;
    return 0;
}

static int open_endpoint(const struct domain *domain, bool wants_device_memory,
                         struct limits *limits, struct endpoint **opened,
                         const char **failed_call) {
    struct fi_info *info = wants_device_memory ? find_domain(domain, FI_HMEM, 0) : NULL;
    limits->takes_device_memory = info != NULL;
    *failed_call = "fi_getinfo";
    if (!info && !(info = find_domain(domain, 0, 0))) return -FI_ENODATA;
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint) {
        fi_freeinfo(info);
        return -FI_ENOMEM;
    }
    endpoint->info = info;
    endpoint->mr_mode = info->domain_attr->mr_mode;
    if (endpoint->mr_mode == MR_BASIC)
        endpoint->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

    /* This is a query of its own, since the flag in the endpoint's would slow every send down. */
    struct fi_info *delivering = find_domain(domain, info->caps & FI_HMEM, FI_DELIVERY_COMPLETE);
    limits->has_delivery_complete = delivering != NULL;
    fi_freeinfo(delivering);
    limits->longest_message = info->ep_attr->max_msg_size;
    limits->longest_inject = info->tx_attr->inject_size;
    limits->receives = info->rx_attr->size;
    limits->needs_descriptors = endpoint->mr_mode & FI_MR_LOCAL;
    limits->uses_virtual_addresses = endpoint->mr_mode & FI_MR_VIRT_ADDR;
    int error = equip(endpoint, limits, failed_call);
    if (error)
        close_endpoint(endpoint);
    else
        *opened = endpoint;
    return error;
}

static int insert(struct endpoint *endpoint, const uint8_t *address, uint64_t *peer) {
    int count = fi_av_insert(endpoint->av, address, 1, peer, 0, NULL);
    return count == 1 ? 0 : count < 0 ? count : -FI_EADDRNOTAVAIL;
}

static void remove_peer(struct endpoint *endpoint, uint64_t peer) {
    fi_av_remove(endpoint->av, &peer, 1, 0);
}

static int register_memory(struct endpoint *endpoint, const struct memory *memory,
                           struct registered *registered) {
    size_t key_bytes = endpoint->info->domain_attr->mr_key_size;
    uint64_t key_mask = key_bytes && key_bytes < 8 ? (1ull << 8 * key_bytes) - 1 : UINT64_MAX;
    struct iovec bytes = {(void *)memory->start, memory->length};
    struct fi_mr_attr wanted = {.mr_iov = &bytes, .iov_count = 1};
    wanted.requested_key = endpoint->mr_mode & FI_MR_PROV_KEY ? 0 : memory->key & key_mask;
    wanted.access = (memory->access & ACCESS_SOURCE ? FI_SEND | FI_WRITE : 0) |
                    (memory->access & ACCESS_DESTINATION ? FI_RECV | FI_READ : 0) |
                    (memory->access & ACCESS_REMOTE_READ ? FI_REMOTE_READ : 0) |
                    (memory->access & ACCESS_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);
    if (memory->device >= 0) {
        wanted.iface = FI_HMEM_CUDA;
        wanted.device.cuda = memory->device;
    }
    struct registration *registration = malloc(sizeof *registration);
    if (!registration) return -FI_ENOMEM;
    int error = fi_mr_regattr(endpoint->domain, &wanted, 0, &registration->mr);
    if (error) {
        free(registration);
        return error;
    }
    LIST_INSERT_HEAD(&endpoint->registrations, registration, others);
    struct fid_mr *mr = registration->mr;
    if (endpoint->mr_mode & FI_MR_ENDPOINT &&
        ((error = fi_mr_bind(mr, &endpoint->ep->fid, 0)) || (error = fi_mr_enable(mr)))) {
        deregister(registration);
        return error;
    }
    *registered = (struct registered){registration, fi_mr_desc(mr), fi_mr_key(mr)};
    return 0;
}

static int post_write(struct endpoint *endpoint, const struct operation *it) {
    void *descriptor = it->descriptor;
    struct iovec local = {it->start, it->length};
    struct fi_rma_iov remote = {it->remote_address, it->length, it->key};
    struct fi_msg_rma write = {
        .msg_iov = &local,
        .desc = &descriptor,
        .iov_count = 1,
        .addr = it->peer,
        .rma_iov = &remote,
        .rma_iov_count = 1,
        .context = it->context,
    };
    return fi_writemsg(endpoint->ep, &write, FI_COMPLETION | FI_DELIVERY_COMPLETE);
}

static int post(struct endpoint *endpoint, const struct operation *it) {
    struct fid_ep *ep = endpoint->ep;
    switch (it->opcode) {
    case OPCODE_RECEIVE:
        return fi_recv(ep, it->start, it->length, it->descriptor, FI_ADDR_UNSPEC, it->context);
    case OPCODE_INJECT: return fi_inject(ep, it->start, it->length, it->peer);
    case OPCODE_SEND:
        return fi_send(ep, it->start, it->length, it->descriptor, it->peer, it->context);
    case OPCODE_READ:
        return fi_read(ep, it->start, it->length, it->descriptor, it->peer, it->remote_address,
                       it->key, it->context);
    default: return post_write(endpoint, it);
    }
}

static int poll_queue(struct endpoint *endpoint, struct completion *completions) {
    struct fi_cq_msg_entry entries[BATCH];
    ssize_t count = fi_cq_read(endpoint->cq, entries, BATCH);
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry failure = {0};
        count = fi_cq_readerr(endpoint->cq, &failure, 0);
        int error = failure.err ? -abs(failure.err) : -FI_EOTHER;
        completions[0] = (struct completion){failure.op_context, 0, error};
    } else {
        for (ssize_t at = 0; at < count; at++)
            completions[at] = (struct completion){entries[at].op_context, entries[at].len, 0};
    }
    return count == -FI_EAGAIN || count == -FI_EINTR ? 0 : count;
}

static int try_wait(struct endpoint *endpoint) {
    struct fid *queue = &endpoint->cq->fid;
    return fi_trywait(endpoint->fabric, &queue, 1);
}

static const char *error_text(int error) { return fi_strerror(abs(error)); }

static void (*_Atomic exit_hook)(void);

static void set_exit_hook(void (*hook)(void)) { exit_hook = hook; }

/* The plugin depends on libfabric, so this runs before libfabric's own destructor. */
__attribute__((destructor)) static void run_exit_hook(void) {
    void (*hook)(void) = exit_hook;
    if (hook) hook();
}

__attribute__((visibility("default"))) const struct table TAGWIRE_OFI = {
    .version = VERSION,
    .list = list_domains,
    .open = open_endpoint,
    .close = close_endpoint,
    .insert = insert,
    .remove = remove_peer,
    .register_memory = register_memory,
    .deregister = deregister,
    .post = post,
    .poll = poll_queue,
    .try_wait = try_wait,
    .error_text = error_text,
    .set_exit_hook = set_exit_hook,
};
