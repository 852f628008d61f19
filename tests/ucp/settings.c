/* Settings, descriptions, and what is refused. */
#include "support.h"

static ucp_params_t tags_only = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG};

static const char *resources(const char *prefix, const char *name, const char *value) {
    ucp_config_t *config;
    ucp_context_h context;
    char *text;
    size_t length;
    FINE(ucp_config_read(prefix, "no such file", &config));
    FINE(ucp_config_modify(config, name, value));
    FINE(ucp_init(&tags_only, config, &context));
    FILE *stream = open_memstream(&text, &length);
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    ucp_context_print_info(context, stream);
    fclose(stream);
    ucp_config_release(config);
    ucp_cleanup(context);
    return text;
}

static void the_nearest_setting_wins(void) {
    setenv("UCX_TLS", " TCP, self", 1);
    setenv("MPI_UCX_TLS", "^tcp", 1);
    setenv("UCX_RNDV_THRESH", "no size at all", 1);
    const char *text = resources(NULL, "ZCOPY_THRESH", "1k");
    CHECK(strstr(text, "UCX_TLS=tcp, self\n") && strstr(text, "flags -- tcp/lo\n"));
    CHECK(!strstr(text, "posix/"));
    text = resources("MPI", "ZCOPY_THRESH", "1k");
    CHECK(strstr(text, "posix/memory") && !strstr(text, "tcp/"));
    CHECK(strstr(resources("MPI", "TLS", "tcp"), "tcp/lo"));
    CHECK(!strstr(resources(NULL, "NET_DEVICES", "mlx5_9:1"), "tcp/"));
    setenv("TAGWIRE_TRANSPORTS", "shm", 1);
    CHECK(strstr(resources(NULL, "TLS", "tcp"), "posix/"));
    unsetenv("TAGWIRE_TRANSPORTS");
}

static void bad_input_is_refused(void) {
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)noise(1, 8)};
    ucp_context_h context;
    ucp_ep_h ep;
    CHECK(ucp_ep_create(left.worker, &params, &ep) == UCS_ERR_INVALID_PARAM);
    CHECK(done(ucp_tag_send_nbx(NULL, "x", 1, 0, PLAIN)) == UCS_ERR_INVALID_PARAM);
    CHECK(done(ucp_tag_send_nbx(left.ep, NULL, 1, 0, PLAIN)) == UCS_ERR_INVALID_PARAM);
    CHECK(done(ucp_tag_send_nbx(left.ep, "x", 1, 0, TYPED(1))) == UCS_ERR_UNSUPPORTED);
    CHECK(done(ucp_am_send_nbx(left.ep, 0, noise(1, LARGE), LARGE, NULL, 0, PLAIN)) ==
          UCS_ERR_INVALID_PARAM);
    CHECK(done(ucp_ep_modify_nb(left.ep, &params)) == UCS_ERR_UNSUPPORTED);
    setenv("UCX_LOG_LEVEL", "loud", 1);
    CHECK(ucp_init(&tags_only, NULL, &context) == UCS_ERR_INVALID_PARAM);
    unsetenv("UCX_LOG_LEVEL");
}

static void a_query_writes_only_what_is_asked(void) {
    ucp_worker_attr_t attr, before;
    memset(&attr, 0x5a, sizeof attr);
    attr.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
    memcpy(&before, &attr, sizeof attr);
    FINE(ucp_worker_query(left.worker, &attr));
    before.thread_mode = UCS_THREAD_MODE_SINGLE;
    CHECK(memcmp(&before, &attr, sizeof attr) == 0);
#if UCP_API_MINOR >= 22
    ucp_transport_entry_t entries[3];
    ucp_ep_attr_t path = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {entries, 3, sizeof *entries}};
    UNTIL((path.transports.num_entries = 3,
           ucp_ep_query(left.ep, &path) == UCS_OK && path.transports.num_entries == 1));
    CHECK(strcmp(entries[0].transport_name, getenv("UCX_TLS") ? "tcp" : "posix") == 0);
#endif
}

int main(void) {
    CASE(bad_input_is_refused());
    CASE(a_query_writes_only_what_is_asked());
    CASE(the_nearest_setting_wins());
    return 0;
}
