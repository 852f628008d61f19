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
    setenv("UCX_NO_SUCH_SETTING", "1", 1);
    const char *text = resources(NULL, "ZCOPY_THRESH", "1k");
    CHECK(strstr(text, "UCX_TLS=TCP, self\n") && strstr(text, "flags -- tcp/lo\n"));
    CHECK(!strstr(text, "posix/"));
    text = resources("MPI", "ZCOPY_THRESH", "1k");
    CHECK(strstr(text, "posix/memory") && !strstr(text, "tcp/"));
    CHECK(strstr(resources("MPI", "TLS", "tcp"), "tcp/lo"));
    CHECK(!strstr(resources(NULL, "NET_DEVICES", "mlx5_9:1"), "tcp/"));
    setenv("TAGWIRE_TRANSPORTS", "shm", 1);
    CHECK(strstr(resources(NULL, "TLS", "tcp"), "posix/"));
    unsetenv("TAGWIRE_TRANSPORTS");
}

static void settings_are_checked_and_read_back(void) {
    ucp_config_t *config;
    ucp_context_h context;
    setenv("UCX_SEG_SIZE", "2M", 1);
    const char *text = resources(NULL, "MAX_RNDV_RAILS", "1");
    CHECK(strstr(text, "UCX_SEG_SIZE=2M\n") && strstr(text, "UCX_MAX_RNDV_RAILS=1\n"));
    CHECK(strstr(text, "UCX_ZCOPY_THRESH=auto\n"));
    CHECK(strstr(resources(NULL, "SEG_SIZE", "3M"), "UCX_SEG_SIZE=3M\n"));
    setenv("UCX_SEG_SIZE", "no size at all", 1);
    CHECK(ucp_config_read(NULL, NULL, &config) == UCS_ERR_INVALID_PARAM);
    unsetenv("UCX_SEG_SIZE");
    FINE(ucp_config_read(NULL, NULL, &config));
    const char *wrong[][2] = {{"SEG_SIZE", "invalid-size"}, {"RNDV_THRESH", "intra:x"},
                              {"MAX_RNDV_RAILS", "two"},    {"PROTO_ENABLE", "perhaps"},
                              {"RNDV_SCHEME", "fastest"},   {"RNDV_TRESH", "1"}};
    for (size_t at = 0; at < sizeof wrong / sizeof *wrong; at++)
        CHECK(ucp_config_modify(config, wrong[at][0], wrong[at][1]) == UCS_ERR_INVALID_PARAM);
    FINE(ucp_config_modify(config, "TCP_CM_REUSEADDR", "y"));
    FINE(ucp_config_modify(config, "TLS", "tpc"));
    CHECK(ucp_init(&tags_only, config, &context) == UCS_ERR_NO_DEVICE);
    ucp_config_release(config);
}

static double estimate(size_t length) {
    ucp_ep_evaluate_perf_param_t param = {UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, length};
    ucp_ep_evaluate_perf_attr_t attr = {UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, -1};
    FINE(ucp_ep_evaluate_perf(left.ep, &param, &attr));
    return attr.estimated_time;
}

static void an_estimate_grows_with_the_length(void) {
    CHECK(0 < estimate(1) && estimate(1) < estimate(LARGE) && estimate(LARGE) < 1);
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
    CASE(settings_are_checked_and_read_back());
    CASE(an_estimate_grows_with_the_length());
    CASE(the_nearest_setting_wins());
    return 0;
}
