/* PE 0 prints how many PEs have added to its counter. */
#include <shmem.h>
#include <stdio.h>

static int count;

int main(void) {
    shmem_init();
    shmem_int_atomic_add(&count, 1, 0);
    shmem_barrier_all();
    if (shmem_my_pe() == 0) printf("%d ranks\n", count);
    shmem_finalize();
}
