/* With NIXL_UCX_DEEPBIND, NIXL binds its plugin to the libucp that it ships, whatever is preloaded.
 * `tagwire run` turns that off, and a script inside the job may turn it on again. */
#include "../loader.h"

__attribute__((constructor)) static void keep_nixl_on_tagwire(void) {
    if (getenv(NIXL_DEEPBIND)) setenv(NIXL_DEEPBIND, "0", true);
}
