/* A library like UCXX's, which calls libucs and links to libucp alone. */
#include <stdio.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

void use_ucx(void) {
    ucs_log_component_config_t component = {.log_level = UCS_LOG_LEVEL_WARN, .name = "USER"};
    puts(ucp_get_version_string());
    for (int code = -128; code < 128; code++) puts(ucs_status_string((ucs_status_t)code));
    ucs_log_dispatch("folder/file.c", 7, "function", UCS_LOG_LEVEL_WARN, &component,
                     "%s %d %.1f %d %d %d %d %d %d %s", "first", 1, 2.5, 3, 4, 5, 6, 7, 8, "last");
}
