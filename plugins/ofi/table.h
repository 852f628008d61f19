/* What the plugin hands to the library. src/transport/ofi/table.rs has the same layouts, and says
 * what each field and function means. */
#ifndef TAGWIRE_OFI_TABLE_H
#define TAGWIRE_OFI_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { VERSION = 1, BATCH = 16, NAME_BYTES = 64, ADDRESS_BYTES = 256 };
enum { ACCESS_SOURCE = 1, ACCESS_DESTINATION = 2, ACCESS_REMOTE_READ = 4, ACCESS_REMOTE_WRITE = 8 };
enum { OPCODE_RECEIVE, OPCODE_INJECT, OPCODE_SEND, OPCODE_READ, OPCODE_WRITE };

struct domain {
    char provider[NAME_BYTES];
    char name[NAME_BYTES];
    char pci[NAME_BYTES];
};

struct limits {
    uint64_t longest_message;
    uint64_t longest_inject;
    uint64_t receives;
    uint64_t address_length;
    uint8_t address[ADDRESS_BYTES];
    int32_t wait_descriptor;
    bool needs_descriptors;
    bool uses_virtual_addresses;
    bool takes_device_memory;
    bool has_delivery_complete;
};

struct memory {
    uint64_t start;
    uint64_t length;
    uint64_t key;
    uint32_t access;
    int32_t device;
};

struct registration;
struct endpoint;

struct registered {
    struct registration *handle;
    void *descriptor;
    uint64_t key;
};

struct operation {
    void *context;
    void *start;
    size_t length;
    void *descriptor;
    uint64_t peer;
    uint64_t remote_address;
    uint64_t key;
    uint8_t opcode;
};

struct completion {
    void *context;
    size_t length;
    int32_t error;
};

struct table {
    uint32_t version;
    int (*list)(const char *provider, struct domain *domains, int most);
    int (*open)(const struct domain *, bool wants_device_memory, struct limits *,
                struct endpoint **, const char **failed_call);
    void (*close)(struct endpoint *);
    int (*insert)(struct endpoint *, const uint8_t *address, uint64_t *peer);
    void (*remove)(struct endpoint *, uint64_t peer);
    int (*register_memory)(struct endpoint *, const struct memory *, struct registered *);
    void (*deregister)(struct registration *);
    int (*post)(struct endpoint *, const struct operation *);
    int (*poll)(struct endpoint *, struct completion *);
    int (*try_wait)(struct endpoint *);
    const char *(*error_text)(int error);
    void (*set_exit_hook)(void (*hook)(void));
};

#endif
