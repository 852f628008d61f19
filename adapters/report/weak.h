/* Some programs ask whether their MPI has a function by a weak reference to it, as mpi4py's wheels
 * do for those of MPI 4. The recorder defines such functions for every MPI, and so would mislead
 * them. */
#ifndef TAGWIRE_REPORT_WEAK_H
#define TAGWIRE_REPORT_WEAK_H

/* Sets to null each weak reference that only the recorder satisfies, as the dynamic loader would
 * have done without it. It looks again only once more libraries have been loaded. */
void clear_weak_references(void);

#endif
