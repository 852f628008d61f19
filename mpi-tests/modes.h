/* The four send modes as a table, and the buffer that the buffered one needs. */
#ifndef MPI_TESTS_MODES_H
#define MPI_TESTS_MODES_H

#include "check.h"

typedef int BlockingSend(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int RequestSend(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

typedef struct {
    const char *name;
    BlockingSend *send;
    RequestSend *isend, *init;
    bool needs_posted_receive;
} Mode;

static const Mode MODES[] = {
    {"standard", MPI_Send, MPI_Isend, MPI_Send_init, false},
    {"synchronous", MPI_Ssend, MPI_Issend, MPI_Ssend_init, false},
    {"buffered", MPI_Bsend, MPI_Ibsend, MPI_Bsend_init, false},
    {"ready", MPI_Rsend, MPI_Irsend, MPI_Rsend_init, true},
};

static inline Buffer attach_buffer(int payload, int messages) {
    Buffer space = blank(payload + messages * MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(space.data, (int)space.size);
    return space;
}

/* Wipes the space, so that a message still being read from it arrives corrupt. */
static inline void detach_buffer(Buffer space) {
    void *address;
    int size;
    MPI_Buffer_detach(&address, &size);
    CHECK(address == space.data);
    CHECK_EQ(size, space.size);
    CHECK(guards_intact(space));
    explicit_bzero(space.data, space.size);
    release(space);
}

#endif
