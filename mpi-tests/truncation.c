/* Receives that are too short, and how errors and statuses reach the caller. */
#include "check.h"

typedef enum { RECV, WAIT_EXPECTED, TEST_UNEXPECTED, WAITALL, PERSISTENT, STRIDED, WAYS } Way;

static int handler_calls, handler_class;
static MPI_Comm handler_comm;

static void record_error(MPI_Comm *comm, int *code, ...) {
    handler_calls++;
    handler_class = error_class(*code);
    handler_comm = *comm;
}

static void waitall_reports_in_status(MPI_Comm comm, Buffer in) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 1, comm, &requests[0]);
    MPI_Irecv(in.data, in.size, MPI_BYTE, 0, 1, comm, &requests[1]);
    statuses[0].MPI_ERROR = statuses[1].MPI_ERROR = MPI_ERR_OTHER;
    CHECK_EQ(error_class(MPI_Waitall(2, requests, statuses)), MPI_ERR_IN_STATUS);
    CHECK_EQ(statuses[0].MPI_ERROR, MPI_SUCCESS);
    CHECK_EQ(error_class(statuses[1].MPI_ERROR), MPI_ERR_TRUNCATE);
}

/* Receives into the even bytes of `in`. */
static int receive_strided(MPI_Comm comm, Buffer in, MPI_Status *status) {
    MPI_Datatype even_bytes;
    MPI_Type_vector(in.size / 2, 1, 2, MPI_BYTE, &even_bytes);
    MPI_Type_commit(&even_bytes);
    int code = MPI_Recv(in.data, 1, even_bytes, 0, 1, comm, status);
    MPI_Type_free(&even_bytes);
    for (size_t i = 1; i < in.size; i += 2) CHECK_EQ(in.data[i], GUARD_BYTE);
    return code;
}

static void receive_too_little(MPI_Comm comm, Buffer in, Way way, MPI_Request posted) {
    MPI_Request request = posted;
    MPI_Status status;
    int code, done = 0;
    handler_calls = 0;
    if (way == WAITALL) {
        waitall_reports_in_status(comm, in);
    } else {
        if (way == RECV) {
            code = MPI_Recv(in.data, in.size, MPI_BYTE, 0, 1, comm, &status);
        } else if (way == STRIDED) {
            code = receive_strided(comm, in, &status);
        } else if (way == TEST_UNEXPECTED) {
            MPI_Irecv(in.data, in.size, MPI_BYTE, 0, 1, comm, &request);
            POLL_UNTIL(done || code != MPI_SUCCESS, code = MPI_Test(&request, &done, &status));
        } else {
            code = MPI_Wait(&request, &status);
        }
        CHECK_EQ(error_class(code), MPI_ERR_TRUNCATE);
        CHECK_EQ(handler_class, MPI_ERR_TRUNCATE);
        CHECK_EQ(status.MPI_SOURCE, 0);
        CHECK_EQ(status.MPI_TAG, 1);
    }
    CHECK_EQ(handler_calls, 1);
    CHECK(handler_comm == comm);
    if (way == PERSISTENT && request != MPI_REQUEST_NULL) MPI_Request_free(&request);
}

static void truncate_one(MPI_Comm comm, int size, int room, Way way) {
    describe("%d bytes into %d, way %d, %d ranks", size, room, way, size_of(comm));
    /* The spare space would catch the whole message, were it written. */
    Buffer out = patterned(size, size), space = blank(2 * size), in = space;
    in.size = room;
    MPI_Request posted = MPI_REQUEST_NULL, sends[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    if (is_receiver(comm) && way == WAIT_EXPECTED)
        MPI_Irecv(in.data, room, MPI_BYTE, 0, 1, comm, &posted);
    if (is_receiver(comm) && way == PERSISTENT) {
        MPI_Recv_init(in.data, room, MPI_BYTE, 0, 1, comm, &posted);
        MPI_Start(&posted);
    }
    MPI_Barrier(comm);
    for (int i = 0; is_sender(comm) && i < 2; i++)
        MPI_Isend(out.data, size, MPI_BYTE, receiver_of(comm), 1, comm, &sends[i]);
    if (way == TEST_UNEXPECTED) MPI_Barrier(comm);
    if (is_receiver(comm)) {
        receive_too_little(comm, in, way, posted);
        receive_pattern(size, size, 0, 1, comm);
    }
    CHECK_EQ(MPI_Waitall(2, sends, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    CHECK(guards_intact(space) && untouched(space.data + room, space.data + space.size));
    release(space);
    VERIFY_AND_RELEASE(out, size, size);
}

static void truncations(MPI_Comm parent) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(parent, &comm);
    MPI_Comm_create_errhandler(record_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    for (int i = 1; i < CLASSES; i++) {
        int size = SIZE_CLASSES[i], rooms[] = {0, 3, size / 2, size - 1};
        for (int j = 0; j < LENGTH(rooms); j++)
            for (Way way = 0; way < WAYS; way++) truncate_one(comm, size, rooms[j], way);
    }
    MPI_Comm_free(&comm);
}

static void error_field_is_left_alone(MPI_Comm pair) {
    enum { SENTINEL = 0x5EED };
    for (int i = 0; i < CLASSES; i++) {
        int size = SIZE_CLASSES[i];
        describe("MPI_ERROR after blocking calls, %d bytes", size);
        if (is_sender(pair)) {
            for (int message = 0; message < 4; message++) send_pattern(size, message, 1, 1, pair);
            continue;
        }
        Buffer in = blank(size);
        MPI_Status status = {.MPI_ERROR = SENTINEL};
        MPI_Request request;
        MPI_Recv(in.data, size, MPI_BYTE, 0, 1, pair, &status);
        CHECK_EQ(status.MPI_ERROR, SENTINEL);
        VERIFY(in, size, 0);
        MPI_Probe(0, 1, pair, &status);
        CHECK_EQ(status.MPI_ERROR, SENTINEL);
        MPI_Recv(in.data, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, pair, &status);
        CHECK_EQ(status.MPI_ERROR, SENTINEL);
        VERIFY(in, size, 1);
        MPI_Irecv(in.data, size, MPI_BYTE, 0, 1, pair, &request);
        MPI_Wait(&request, &status);
        CHECK_EQ(status.MPI_ERROR, SENTINEL);
        VERIFY(in, size, 2);
        MPI_Message message;
        MPI_Mprobe(0, 1, pair, &message, &status);
        CHECK_EQ(status.MPI_ERROR, SENTINEL);
        MPI_Mrecv(in.data, size, MPI_BYTE, &message, &status);
        CHECK_EQ(status.MPI_ERROR, SENTINEL);
        VERIFY_AND_RELEASE(in, size, 3);
    }
}

int main(void) {
    start_test();
    in_pairs(truncations);
    if (!on_ob1()) /* ob1 misses the truncation of a small message to self. */
        truncations(MPI_COMM_SELF);
    in_pairs(error_field_is_left_alone);
    return finish_test();
}
