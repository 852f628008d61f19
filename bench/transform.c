/* Takes a plane wave through FFTW's distributed 32^3 transform, again and again, and checks the
 * spectrum. It prints the nanoseconds of one transform, and the height of the peak. */
#include <complex.h>
#include <fftw3-mpi.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SIDE = 32, PLANE = SIDE * SIDE, POINTS = SIDE * PLANE, X = 3, Y = 17, Z = 30, BATCH = 16 };
static const double SECONDS = 0.25;

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    fftw_mpi_init();
    ptrdiff_t planes, first;
    ptrdiff_t room = fftw_mpi_local_size_3d(SIDE, SIDE, SIDE, MPI_COMM_WORLD, &planes, &first);
    fftw_complex *wave = fftw_alloc_complex(room), *data = fftw_alloc_complex(room);
    /* An estimated plan is the same on every library, and a measured one is not. */
    fftw_plan plan = fftw_mpi_plan_dft_3d(SIDE, SIDE, SIDE, data, data, MPI_COMM_WORLD,
                                          FFTW_FORWARD, FFTW_ESTIMATE);
    for (ptrdiff_t i = 0; i < planes * PLANE; i++)
        wave[i] = cexp(2 * M_PI * I / SIDE * ((first + i / PLANE) * X + i / SIDE * Y + i * Z));

    double seconds = 0, start = 0;
    long transforms = -BATCH;
    for (; transforms <= 0 || seconds < SECONDS; transforms += BATCH) {
        if (transforms <= 0) start = MPI_Wtime();
        for (int i = 0; i < BATCH; i++) {
            memcpy(data, wave, planes * PLANE * sizeof *data);
            fftw_execute(plan);
        }
        seconds = MPI_Wtime() - start;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }

    double height = 0;
    for (ptrdiff_t i = 0; i < planes * PLANE; i++) {
        int is_peak = first * PLANE + i == X * PLANE + Y * SIDE + Z;
        if (!(cabs(data[i] - is_peak * POINTS) < 1e-3)) {
            fprintf(stderr, "the spectrum is wrong\n");
            MPI_Abort(MPI_COMM_WORLD, 3);
        }
        if (is_peak) height = creal(data[i]);
    }
    MPI_Allreduce(MPI_IN_PLACE, &height, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (first == 0 && planes > 0) printf("%.1f %.0f\n", seconds * 1e9 / transforms, height);
    fftw_destroy_plan(plan);
    return MPI_Finalize();
}
