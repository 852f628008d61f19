/* What an error or a sloppy program leaves behind must not touch later operations. */
#include "check.h"

enum { TOO_LONG = 1, FINE, GO };

/* One request fails while another is pending, on a request that has failed before. */
static void waitall_reports_and_spares_the_rest(MPI_Comm pair) {
    MPI_Comm_set_errhandler(pair, MPI_ERRORS_RETURN);
    for (int persistent = 0; persistent < 4; persistent++) {
        int words[2] = {7, 8}, first = 0, second = 0;
        if (is_sender(pair)) {
            MPI_Send(words, 2, MPI_INT, 1, TOO_LONG, pair);
            MPI_Recv(NULL, 0, MPI_INT, 1, GO, pair, MPI_STATUS_IGNORE);
            MPI_Send(words + 1, 1, MPI_INT, 1, FINE, pair);
            continue;
        }
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(&second, 1, MPI_INT, 0, FINE, pair, &requests[0]);
        (persistent % 2 ? MPI_Recv_init : MPI_Irecv)(&first, 1, MPI_INT, 0, TOO_LONG, pair,
                                                     &requests[1]);
        if (persistent % 2) MPI_Start(&requests[1]);
        CHECK(error_class(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
        CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && requests[0] != MPI_REQUEST_NULL);
        CHECK(error_class(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
        MPI_Send(NULL, 0, MPI_INT, 0, GO, pair);
        CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) == MPI_SUCCESS && second == 8);
    }
}

static void an_unreceived_message_goes_with_its_communicator(MPI_Comm pair) {
    for (int round = 0; round < 2; round++) {
        MPI_Comm copy;
        MPI_Comm_dup(pair, &copy);
        int word = round;
        if (is_sender(pair))
            MPI_Send(&word, 1, MPI_INT, 1, FINE, copy);
        else if (round == 0)
            MPI_Probe(0, FINE, copy, MPI_STATUS_IGNORE);
        else
            MPI_Recv(&word, 1, MPI_INT, 0, FINE, copy, MPI_STATUS_IGNORE);
        CHECK(word == round);
        MPI_Comm_free(&copy);
    }
}

static void pairs_only(MPI_Comm pair) {
    if (size_of(pair) < 2) return;
    /* On ob1 a wait hangs if its request failed before the call. */
    if (!on_ob1()) waitall_reports_and_spares_the_rest(pair);
    an_unreceived_message_goes_with_its_communicator(pair);
}

int main(void) {
    start_test_at(MPI_THREAD_FUNNELED);
    in_pairs(pairs_only);
    return finish_test();
}
