/* Succeeds where each name that programs give dlopen leads to the libucp that this one calls. */
#include <dlfcn.h>
#include <stdio.h>
#include <ucp/api/ucp.h>

int main(void) {
    const char *names[] = {"libucp.so", "libucp.so.0"};
    for (int i = 0; i < 2; i++)
        if (dlsym(dlopen(names[i], RTLD_NOW), "ucp_init_version") != (void *)ucp_init_version)
            return 1;
    puts(ucp_get_version_string());
}
