/* CUDA buffers, on the stand-in for the driver. */
#include "support.h"

#include "../cuda/driver.h"

static void *device_noise(int seed, size_t length) {
    void *device = cuda_allocate(length + 1);
    cuda_copy(device, noise(seed, length), length + 1);
    return device;
}

static bool is_device_noise(const void *device, int seed, size_t length) {
    unsigned char *bytes = noise(0, length);
    cuda_copy(bytes, device, length + 1);
    return is_noise(bytes, seed, length);
}

static void messages_and_streams(const ucp_request_param_t *param) {
    FOR_EACH_LENGTH (length) {
        void *from = device_noise(1, length), *to = device_noise(2, length);
        void *sent = ucp_tag_send_nbx(left.ep, from, length, 1, param);
        FINE(done(ucp_tag_recv_nbx(right.worker, to, length, 1, EVERY_BIT, param)));
        CHECK(done(sent) == UCS_OK && is_device_noise(to, 1, length));
        size_t got;
        to = device_noise(2, length);
        sent = ucp_stream_send_nbx(left.ep, from, length, param);
        FINE(done(
            ucp_stream_recv_nbx(right.ep, to, length, &got, FLAGS(UCP_STREAM_RECV_FLAG_WAITALL))));
        CHECK(done(sent) == UCS_OK && is_device_noise(to, 1, length));
    }
}

static ucs_status_t hold(void *slot, const void *header, size_t header_length, void *data,
                         size_t length, const ucp_am_recv_param_t *param) {
    (void)header, (void)header_length, (void)length, (void)param;
    *(void **)slot = data;
    return UCS_INPROGRESS;
}

static void active_messages(void) {
    void *data;
    set_handler(right.worker, 0, hold, &data);
    FOR_EACH_LENGTH (length) {
        void *to = device_noise(2, length);
        data = NULL;
        void *sent = ucp_am_send_nbx(left.ep, 0, NULL, 0, device_noise(1, length), length, PLAIN);
        UNTIL(data);
        FINE(done(ucp_am_recv_data_nbx(right.worker, data, to, length, PLAIN)));
        CHECK(done(sent) == UCS_OK && is_device_noise(to, 1, length));
    }
}

static void puts_and_gets(void) {
    void *window = device_noise(2, LARGE), *fetched = device_noise(3, LARGE), *packed;
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = window,
                                   .length = LARGE};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE};
    ucp_context_attr_t kinds = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    ucp_mem_h handle;
    ucp_rkey_h key;
    size_t length;
    FINE(ucp_context_query(right.context, &kinds));
    FINE(ucp_mem_map(right.context, &params, &handle));
    FINE(ucp_mem_query(handle, &attr));
    CHECK(attr.mem_type == UCS_MEMORY_TYPE_CUDA && kinds.memory_types & 1 << attr.mem_type);
    FINE(ucp_rkey_pack(right.context, handle, &packed, &length));
    FINE(ucp_ep_rkey_unpack(left.ep, packed, &key));
    FINE(done(ucp_put_nbx(left.ep, device_noise(1, LARGE), LARGE, (size_t)window, key, PLAIN)));
    FINE(done(ucp_worker_flush_nbx(left.worker, PLAIN)));
    FINE(done(ucp_get_nbx(left.ep, fetched, LARGE, (size_t)window, key, PLAIN)));
    CHECK(is_device_noise(window, 1, LARGE) && is_device_noise(fetched, 1, LARGE));
    ucp_rkey_destroy(key);
    FINE(ucp_mem_unmap(right.context, handle));
}

int main(void) {
    cuda_use_device(0);
    CASE(messages_and_streams(PLAIN));
    CASE(messages_and_streams(
        PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE, .memory_type = UCS_MEMORY_TYPE_CUDA)));
    CASE(active_messages());
    CASE(puts_and_gets());
    CHECK(standin && standin->misuses == 0);
    return 0;
}
