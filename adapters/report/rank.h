/* A rank's recording as a whole: its start, its end, and the record that the collector gets. */
#ifndef TAGWIRE_REPORT_RANK_H
#define TAGWIRE_REPORT_RANK_H

#include <stdbool.h>

/* This comes once MPI has started. `caller` is an address in the code that started it. */
void start_recording(const void *caller);
/* It returns false if this process was not recording. `may_call_mpi` is false at exit, when the
 * MPI may be gone. */
bool stop_recording(bool may_call_mpi);
/* `ending` is "finalizing", "abort" or "exit". */
void deliver_record(const char *ending);

#endif
