/* Stands in for a program on an MPICH that was built for DEVICE, and prints the netmod asked for.
 */
#include <stdio.h>
#include <stdlib.h>

int MPIR_Err_create_code(void) { return 0; }

int PMPI_Get_library_version(char *version, int *length) {
    *length = sprintf(version, "MPICH Device: " DEVICE "\nMPICH configure: --without-ucx\n");
    return 0;
}

int main(void) { puts(getenv("MPIR_CVAR_CH4_NETMOD") ?: "none"); }
