/* An MPICH with several netmods takes its first, and one without UCX's stops where that is asked
 * for. So it is asked for here, where the program's own MPICH can be seen. */
#include "../loader.h"

/* These are null unless the program is linked to an MPI, and the second unless that is an MPICH. */
__attribute__((weak)) int PMPI_Get_library_version(char *version, int *length);
__attribute__((weak)) int MPIR_Err_create_code(void);

__attribute__((constructor)) static void choose_ucx(void) {
    if (!PMPI_Get_library_version || !MPIR_Err_create_code) return;
    char version[VERSION_BYTES] = "";
    PMPI_Get_library_version(version, &(int){0});
    const char *netmods = strstr(version, "ch4:");
    if (netmods && !starts_with(netmods, "ch4:ucx") &&
        memmem(netmods, strcspn(netmods, "\n"), "ucx", 3))
        setenv("MPIR_CVAR_CH4_NETMOD", "ucx", false);
}
