/* The functions that send, receive, probe and complete requests. */

/* Programs call these most often, so each gets its helpers inlined. */
#define ENTRY_ATTRIBUTES __attribute__((flatten))

#include "requests.h"
#include "wrap.h"

#define SENDS(blocking, immediate, synchronous)                                        \
    WRAP_WIDE(blocking, 6, (),                                                         \
              (envelope_t sent = outgoing(span, a2, a3, a4, a5, a6, synchronous);      \
               count_send(span, &sent, true)))                                         \
    WRAP_WIDE(immediate, 7, (),                                                        \
              (track_send(span, outgoing(span, a2, a3, a4, a5, a6, synchronous), a7))) \
    WRAP_WIDE(blocking##_init, 7, (),                                                  \
              (track_persistent(SEND, outgoing(span, a2, a3, a4, a5, a6, synchronous), a7)))

SENDS(Send, Isend, false)
SENDS(Rsend, Irsend, false)
SENDS(Bsend, Ibsend, false)
SENDS(Ssend, Issend, true)

/* Only a status tells what a wildcard matched, so an ignored one is replaced. */
#define WITH_STATUS(source, tag, status) \
    (_Alignas(8) char own[STATUS_BYTES]; \
     if (has_wildcard(source, tag) && status == abi.status_ignore) status = (word)own)

static inline void received(role_t role, span_t *span, word source, word tag, word comm,
                            word status) {
    count_receive(role, incoming(source, tag, comm), (char *)status, span->began, span);
}

WRAP_WIDE(Recv, 7, WITH_STATUS(a4, a5, a7), (received(RECEIVE, span, a4, a5, a6, a7)))
WRAP_WIDE(Irecv, 7, (), (track_receive(span, incoming(a4, a5, a6), a7)))
WRAP_WIDE(Recv_init, 7, (), (track_persistent(RECEIVE, incoming(a4, a5, a6), a7)))

static inline void sent_beside_receive(span_t *span, envelope_t sent, bool blocks) {
    count_send(span, &sent, blocks && may_wait_for_receiver(&sent));
}

WRAP_WIDE(Sendrecv, 12, WITH_STATUS(a9, a10, a12),
          (sent_beside_receive(span, outgoing(span, a2, a3, a4, a5, a11, false), true);
           received(RECEIVE, span, a9, a10, a11, a12)))
WRAP_WIDE(Sendrecv_replace, 9, WITH_STATUS(a6, a7, a9),
          (sent_beside_receive(span, outgoing(span, a2, a3, a4, a5, a8, false), true);
           received(RECEIVE, span, a6, a7, a8, a9)))
WRAP_WIDE(Isendrecv, 12, (),
          (sent_beside_receive(span, outgoing(span, a2, a3, a4, a5, a11, false), false);
           track_receive(span, incoming(a9, a10, a11), a12)))
WRAP_WIDE(Isendrecv_replace, 9, (),
          (sent_beside_receive(span, outgoing(span, a2, a3, a4, a5, a8, false), false);
           track_receive(span, incoming(a6, a7, a8), a9)))

/* A matching probe takes its message, and so counts as the receive. */
WRAP(Probe, 4, WITH_STATUS(a1, a2, a4), (received(PROBE, span, a1, a2, a3, a4)))
WRAP(Mprobe, 5, WITH_STATUS(a1, a2, a5), (received(RECEIVE, span, a1, a2, a3, a5)))
WRAP(Improbe, 6, WITH_STATUS(a1, a2, a6),
     (if (*(int *)a4) count_receive(RECEIVE, incoming(a1, a2, a3), (char *)a6, span->began, NULL)))
TIME(Iprobe, 5)
TIME_WIDE(Mrecv, 5)
TIME_WIDE(Imrecv, 5)

WRAP(Start, 1, (), (start_requests(span, 1, a1)))
WRAP(Startall, 2, (), (start_requests(span, a1, a2)))
WRAP(Cancel, 1, (), (note_cancel(handle_at(a1, 0))))
TIME(Request_get_status, 3)

#define COMPLETING(count, handles, statuses)                    \
    (__attribute__((cleanup(end_completion))) completion_t all; \
     begin_completion(&all, count, handles, &statuses))

WRAP(Wait, 2, COMPLETING(1, a1, a2), (complete_requests(&all, 1, NULL, span)))
WRAP(Waitall, 3, COMPLETING(a1, a2, a3), (complete_requests(&all, a1, NULL, span)))
WRAP(Waitany, 4, COMPLETING(a1, a2, a4), (complete_requests(&all, 1, (int *)a3, span)))
WRAP(Waitsome, 5, COMPLETING(a1, a2, a5), (complete_requests(&all, *(int *)a3, (int *)a4, span)))
WRAP(Test, 3, COMPLETING(1, a1, a3), (if (*(int *)a2) complete_requests(&all, 1, NULL, NULL)))
WRAP(Testall, 4, COMPLETING(a1, a2, a4), (if (*(int *)a3) complete_requests(&all, a1, NULL, NULL)))
WRAP(Testany, 5, COMPLETING(a1, a2, a5),
     (if (*(int *)a4) complete_requests(&all, 1, (int *)a3, NULL)))
WRAP(Testsome, 5, COMPLETING(a1, a2, a5), (complete_requests(&all, *(int *)a3, (int *)a4, NULL)))
