/* How cases are listed and run. Each runs in a new process, so the runner never starts CUDA. */
#ifndef RUNNER_H
#define RUNNER_H

#include <stdbool.h>

enum setting {
    DEFAULT = 1,
    STAGED = 2,
    SHM_ONLY = 4,
    TCP_ONLY = 8,
    WITH_IPC = DEFAULT | SHM_ONLY,
    WITHOUT_IPC = STAGED | TCP_ONLY,
    EVERYWHERE = WITH_IPC | WITHOUT_IPC,
};

/* What a case needs, or else it is skipped. */
enum need {
    ANY_DRIVER = 1,
    NO_DRIVER = 2,
    STANDIN = 4,
    TWO_GPUS = 8,
    POOLS = 16,
    VIRTUAL_MEMORY = 32,
};

/* True in the case's process. False in the runner, once the case is over. */
bool begin_case(const char *name, enum setting setting, unsigned needs);
void apply_setting(enum setting setting);

#define CASE(settings, needs, call)                                    \
    for (unsigned setting_ = 1; setting_ & EVERYWHERE; setting_ <<= 1) \
        if ((settings) & setting_ && begin_case(#call, setting_, needs)) call, end_case()

void rule_cases(void);
void no_driver_cases(void);
void detection_cases(void);
void message_cases(void);
void layout_cases(void);
void one_sided_cases(void);
void ipc_cases(void);
void descriptor_cases(void);
void gdrcopy_cases(void);
void combining_cases(void);
void pipeline_cases(void);
void plain_copy_cases(void);
void context_cases(void);
void after_stream_cases(void);
void failure_cases(void);
void print_bandwidth(void);

#endif
