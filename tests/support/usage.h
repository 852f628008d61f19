/* What this process holds of the kernel's. */
#ifndef USAGE_H
#define USAGE_H

#include "harness.h"
#include <dirent.h>
#include <fcntl.h>

struct usage {
    int descriptors, inheritable, mappings, threads;
};

/* Of the mappings, only the shared ones count. */
static inline struct usage usage(void) {
    struct usage found = {0};
    for (int descriptor = 0; descriptor < 1000; descriptor++) {
        int flags = fcntl(descriptor, F_GETFD);
        found.descriptors += flags >= 0;
        found.inheritable += flags >= 0 && !(flags & FD_CLOEXEC);
    }
    char line[8192], modes[5];
    FILE *maps = fopen("/proc/self/maps", "re");
    DIR *tasks = opendir("/proc/self/task");
    CHECK(maps && tasks);
    while (fgets(line, sizeof line, maps))
        found.mappings += sscanf(line, "%*s %4s", modes) == 1 && modes[3] == 's';
    for (struct dirent *task; (task = readdir(tasks));) found.threads += task->d_name[0] != '.';
    fclose(maps);
    closedir(tasks);
    return found;
}

/* A helper thread lets go of a peer in its own time, and a worker when it makes progress. */
static inline void await_usage(struct usage wanted) {
    for (uint64_t end = now() + PATIENCE;; worker ? idle_for(MILLISECOND) : (void)usleep(1000)) {
        struct usage found = usage();
        if (!memcmp(&found, &wanted, sizeof found)) return;
        if (now() > end)
            FAIL("%d descriptors, %d mappings and %d threads too many",
                 found.descriptors - wanted.descriptors, found.mappings - wanted.mappings,
                 found.threads - wanted.threads);
    }
}

#endif
