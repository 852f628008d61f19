/* The way to the collector, the process that `tagwire run --report` starts beside the job. Each
 * message has a TCP connection of its own, so the program finds no descriptor of the recorder's.
 * cli/src/report/collector.rs is the other side. */
#ifndef TAGWIRE_REPORT_COLLECTOR_H
#define TAGWIRE_REPORT_COLLECTOR_H

#include "recorder.h"

/* Reads the variable that leads to the collector. The program may change its environment later. */
void find_collector(void);
bool has_collector(void);

/* Delivers the JSON value that `write` gives, and waits until the collector has it. With
 * `compares_clocks` it also tells how this host's clock differs from the collector's. */
bool tell_collector(void (*write)(FILE *, const void *), const void *argument,
                    bool compares_clocks);

/* It is such a `write`, for an argument that is the JSON itself. */
static inline void write_literal(FILE *out, const void *text) { fputs(text, out); }

/* If this is the process that `tagwire run` became, waits until the report has been written. It
 * allocates nothing, so a signal handler may call it. */
void await_report(void);

/* Gives a file's first line, or an empty one. */
void read_line(const char *path, char *line, size_t size);

#endif
