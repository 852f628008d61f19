/* Processes of another job, reached by MPI_Comm_spawn and by connect and accept. */
#include "intercomm.h"

enum { CHILDREN = 2 };

/* The server's root opens a port and hands its name over `link` to rank `peer`. */
static MPI_Comm accept_on(MPI_Comm group, MPI_Comm link, int peer) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    if (rank_in(group) == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Send(port, sizeof port, MPI_CHAR, peer, 1, link);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, group, &inter);
    if (rank_in(group) == 0) MPI_Close_port(port);
    return inter;
}

static MPI_Comm connect_from(MPI_Comm group, MPI_Comm link, int peer) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    if (rank_in(group) == 0)
        MPI_Recv(port, sizeof port, MPI_CHAR, peer, 1, link, MPI_STATUS_IGNORE);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, group, &inter);
    return inter;
}

int main(int argc, char **argv) {
    (void)argc;
    start_test();
    MPI_Comm family;
    MPI_Comm_get_parent(&family);
    bool child = family != MPI_COMM_NULL;
    describe("spawned, child %d", child);
    if (!child)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &family,
                       MPI_ERRCODES_IGNORE);
    exercise_intercomm(family, child);

    describe("connected, child %d", child);
    MPI_Comm connected = (child ? connect_from : accept_on)(MPI_COMM_WORLD, family, 0);
    MPI_Comm_disconnect(&family);
    exercise_intercomm(connected, child);
    MPI_Comm_disconnect(&connected);

    describe("after the children leave");
    if (!child) {
        int ranks = 1;
        sleep_ms(50);
        MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQ(ranks, world_size);
    }
    return finish_test();
}
