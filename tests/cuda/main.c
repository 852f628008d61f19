/* Tests Tagwire's CUDA support on whichever libcuda.so.1 the loader finds.
 *
 *     cuda-tests [WORD...]   the cases, or those whose line has one of the words
 *     cuda-tests no-driver   the cases for a machine without a driver
 *     cuda-tests bandwidth   figures beside a bare cuMemcpy */
#include "support.h"

#include <malloc.h>
#include <sys/mman.h>

#define CASE_SECONDS 120

static const char *const SETTINGS[] = {
    [DEFAULT] = "default", [STAGED] = "staged", [SHM_ONLY] = "shm", [TCP_ONLY] = "tcp"};
static const char *const LACKS[] = {
    [ANY_DRIVER] = "a driver",  [NO_DRIVER] = "a machine without a driver",
    [STANDIN] = "the stand-in", [TWO_GPUS] = "two GPUs",
    [POOLS] = "memory pools",   [VIRTUAL_MEMORY] = "virtual memory management"};

static unsigned available;
static char **words;
static int passed, skipped;

static bool has_attribute(int attribute) {
    int value;
    return cu.DeviceGetAttribute(&value, attribute, 0) == CUDA_SUCCESS && value;
}

static unsigned examine_driver(void) {
    int count, version;
    char name[128];
    if (!dlopen("libcuda.so.1", RTLD_NOW)) return NO_DRIVER;
    if (!cuda_load() || cu.Init(0) || cu.DeviceGetCount(&count) || !count) return 0;
    CU(cu.DeviceGetName(name, sizeof name, 0));
    CU(cu.DriverGetVersion(&version));
    printf("driver %d.%d, %d device(s), the first: %s\n", version / 1000, version % 1000 / 10,
           count, name);
    fflush(stdout);
    return ANY_DRIVER | (standin ? STANDIN : 0) | (count > 1 ? TWO_GPUS : 0) |
           (has_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) ? POOLS : 0) |
           (has_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ? VIRTUAL_MEMORY
                                                                                   : 0);
}

static void examine_machine(void) {
    unsigned *found =
        mmap(NULL, sizeof *found, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(found != MAP_FAILED);
    pid_t child = fork_bound();
    if (child == 0) {
        *found = examine_driver();
        _exit(0);
    }
    CHECK(wait_status(child, 0) == 0);
    available = *found;
}

static bool is_chosen(const char *line) {
    for (char **word = words; *word; word++)
        if (strstr(line, *word)) return true;
    return !*words;
}

void apply_setting(enum setting setting) {
    set("TAGWIRE_DEVICES", "lo");
    set("TAGWIRE_CUDA", setting == STAGED ? "staged" : "");
    set("TAGWIRE_TRANSPORTS", setting == SHM_ONLY   ? "shm,self"
                              : setting == TCP_ONLY ? "tcp,self"
                                                    : "");
}

bool begin_case(const char *name, enum setting setting, unsigned needs) {
    char line[256];
    snprintf(line, sizeof line, "%s [%s]", name, SETTINGS[setting]);
    if (!is_chosen(line)) return false;
    unsigned lacking = needs & ~available;
    if (lacking) {
        printf("skipped %s: it needs %s\n", line, LACKS[lacking & -lacking]);
        skipped++;
        return false;
    }
    uint64_t start = now();
    pid_t child = fork_bound();
    if (child == 0) {
        prctl(PR_SET_PTRACER, getpid());
        alarm(CASE_SECONDS);
        apply_setting(setting);
        return true;
    }
    int status = wait_status(child, 0);
    printf("%s %s, %.2f s", status ? "FAILED" : "ok", line, (now() - start) / 1e9);
    if (WIFSIGNALED(status)) printf(": %s", strsignal(WTERMSIG(status)));
    putchar('\n');
    *(status ? &failures : &passed) += 1;
    return false;
}

static void driver_cases(void) {
    rule_cases();
    detection_cases();
    message_cases();
    layout_cases();
    one_sided_cases();
    ipc_cases();
    descriptor_cases();
    gdrcopy_cases();
    combining_cases();
    pipeline_cases();
    plain_copy_cases();
    context_cases();
    after_stream_cases();
    failure_cases();
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    bool without_driver = !strcmp(mode, "no-driver");
    words = arguments + 1 + without_driver;
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Keeps freed memory, since faulting in new pages is most of a case's time. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);
    examine_machine();
    if (without_driver) {
        no_driver_cases();
    } else if (!(available & ANY_DRIVER)) {
        fputs("cuda-tests: there is no working CUDA driver with a device\n", stderr);
        return 2;
    } else if (!strcmp(mode, "bandwidth")) {
        print_bandwidth();
        return 0;
    } else {
        driver_cases();
    }
    printf("%d passed, %d failed, %d skipped\n", passed, failures, skipped);
    return failures || !(passed + skipped);
}
