#include "collector.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { TOKEN_BYTES = 32, BOOT_ID_BYTES = 36, MOST_ADDRESSES = 32, CLOCK_TRIALS = 16 };
enum { CONNECT_SECONDS = 20, ANSWER_SECONDS = 120 };

/* A kernel, and three of its namespaces. */
typedef struct {
    char boot_id[BOOT_ID_BYTES + 2];
    uint64_t network, time, pids;
} place_t;

static struct {
    /* The collector sends the greeting, and only then gets the secret. An address may lead
     * elsewhere from another host. */
    char greeting[TOKEN_BYTES + 1], secret[TOKEN_BYTES + 1];
    int job_pid, port;
    place_t place;
    char addresses[MOST_ADDRESSES * INET6_ADDRSTRLEN];
    bool is_known;
    /* With the process id, this tells the process from every other on its kernel. */
    uint64_t loaded_at;
} collector;

void read_line(const char *path, char *line, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, line, size - 1);
    if (file >= 0) close(file);
    line[length > 0 ? length : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
}

static uint64_t inode_of(const char *path) {
    struct stat file;
    return stat(path, &file) ? 0 : file.st_ino;
}

static place_t own_place(void) {
    place_t place = {"", inode_of("/proc/thread-self/ns/net"), inode_of("/proc/self/ns/time"),
                     inode_of("/proc/self/ns/pid")};
    read_line("/proc/sys/kernel/random/boot_id", place.boot_id, sizeof place.boot_id);
    return place;
}

static bool is_collectors_kernel(const place_t *place) {
    return !strcmp(place->boot_id, collector.place.boot_id);
}

void find_collector(void) {
    if (collector.loaded_at) return;
    const char *text = getenv("TAGWIRE_REPORT_COLLECTOR") ?: "";
    place_t *place = &collector.place;
    int length = 0;
    sscanf(text, "%32[^/]/%32[^/]/%d/%d/%36[^/]/%" SCNu64 "/%" SCNu64 "/%" SCNu64 "/%n",
           collector.greeting, collector.secret, &collector.job_pid, &collector.port,
           place->boot_id, &place->network, &place->time, &place->pids, &length);
    snprintf(collector.addresses, sizeof collector.addresses, "%s", text + length);
    collector.is_known = length;
    collector.loaded_at = nanoseconds();
}

/* Another library's constructor may get here before this library's own has run. */
bool has_collector(void) { return find_collector(), collector.is_known; }

static int milliseconds_until(uint64_t deadline) {
    uint64_t time = nanoseconds();
    return time < deadline ? (deadline - time) / 1000000 + 1 : 0;
}

/* Sends or receives all of the bytes. */
static bool transfer(int link, void *bytes, size_t length, bool is_sending) {
    uint64_t deadline = nanoseconds() + ANSWER_SECONDS * 1000000000ull;
    while (length) {
        ssize_t moved =
            is_sending ? send(link, bytes, length, MSG_NOSIGNAL) : recv(link, bytes, length, 0);
        if (moved > 0) {
            bytes = (char *)bytes + moved;
            length -= moved;
        } else if (!moved || (errno != EAGAIN && errno != EINTR) || !milliseconds_until(deadline)) {
            return false;
        } else {
            poll(&(struct pollfd){link, is_sending ? POLLOUT : POLLIN, 0}, 1,
                 milliseconds_until(deadline));
        }
    }
    return true;
}

/* Starts to connect to the address in the first `length` bytes, or gives -1. */
static int dial(const char *text, size_t length) {
    char address[INET6_ADDRSTRLEN] = "";
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(collector.port)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(collector.port)};
    if (length < sizeof address) memcpy(address, text, length);
    bool is_four = inet_pton(AF_INET, address, &four.sin_addr) == 1;
    if (!is_four && inet_pton(AF_INET6, address, &six.sin6_addr) != 1) return -1;
    int link = socket(is_four ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link < 0) return -1;
    int failed = is_four ? connect(link, (struct sockaddr *)&four, sizeof four)
                         : connect(link, (struct sockaddr *)&six, sizeof six);
    if (!failed || errno == EINPROGRESS) return link;
    close(link);
    return -1;
}

static bool is_greeted(int link) {
    char greeting[TOKEN_BYTES];
    return recv(link, greeting, sizeof greeting, 0) == sizeof greeting &&
           !memcmp(greeting, collector.greeting, sizeof greeting);
}

/* Tries all addresses at once, and gives the first connection that the collector answers, or -1. */
static int connect_to_collector(const place_t *place) {
    bool is_local = is_collectors_kernel(place) && place->network == collector.place.network;
    struct pollfd links[MOST_ADDRESSES];
    int count = 0, found = -1;
    for (const char *rest = is_local ? "127.0.0.1" : collector.addresses;
         *rest && count < MOST_ADDRESSES; rest += strspn(rest, "+")) {
        size_t length = strcspn(rest, "+");
        links[count] = (struct pollfd){dial(rest, length), POLLIN, 0};
        count += links[count].fd >= 0;
        rest += length;
    }
    uint64_t deadline = nanoseconds() + CONNECT_SECONDS * 1000000000ull;
    while (count && found < 0 && milliseconds_until(deadline)) {
        if (poll(links, count, milliseconds_until(deadline)) <= 0) continue;
        for (int i = count - 1; i >= 0; i--) {
            if (!links[i].revents) continue;
            if (found < 0 && is_greeted(links[i].fd))
                found = links[i].fd;
            else
                close(links[i].fd);
            links[i] = links[--count];
        }
    }
    while (count) close(links[--count].fd);
    return found;
}

/* Sends one line behind the secret, and reads an answer of eight bytes. */
static bool ask(int link, const char *word, uint64_t *answer) {
    char line[TOKEN_BYTES + 8];
    char *end = stpcpy(stpcpy(stpcpy(line, collector.secret), word), "\n");
    return transfer(link, line, end - line, true) && transfer(link, answer, sizeof *answer, false);
}

/* Writes a moment on this clock and on the collector's, from the shortest of some round trips. */
static void write_clock_reading(FILE *out, int link) {
    uint64_t shortest = UINT64_MAX, own = 0, theirs = 0, answer;
    for (int trial = 0; trial < CLOCK_TRIALS; trial++) {
        uint64_t asked = nanoseconds();
        if (!ask(link, "time", &answer)) return;
        uint64_t trip = nanoseconds() - asked;
        if (trip < shortest) shortest = trip, own = asked + trip / 2, theirs = le64toh(answer);
    }
    fprintf(out,
            "\"reading\":{\"own\":%" PRIu64 ",\"collectors\":%" PRIu64 ",\"trip\":%" PRIu64 "},",
            own, theirs, shortest);
}

static void write_process(FILE *out, const place_t *place) {
    struct utsname host = {0};
    uname(&host);
    fprintf(out,
            "\"process\":{\"id\":\"%s/%" PRIu64 "/%d/%" PRIu64 "\",\"clock\":\"%s/%" PRIu64
            "\",\"pid\":%d,\"host\":",
            place->boot_id, place->pids, getpid(), collector.loaded_at, place->boot_id, place->time,
            getpid());
    write_text(out, host.nodename);
    fputs(",\"program\":", out);
    write_text(out, program_invocation_short_name);
    fputs("},", out);
}

/* One rank speaks for its host. Standard error may have been closed, and its number reused. */
static void complain(void) {
    const char *local = getenv("OMPI_COMM_WORLD_LOCAL_RANK") ?: getenv("MPI_LOCALRANKID");
    if (atoi(local ?: getenv("SLURM_LOCALID") ?: "0") || fcntl(STDERR_FILENO, F_GETFD)) return;
    dprintf(STDERR_FILENO,
            "tagwire: process %d is left out of the report, since it cannot reach `tagwire run` on "
            "port %d of %s; if a firewall is in the way, name open ports in TAGWIRE_TCP_PORTS\n",
            getpid(), collector.port, *collector.addresses ? collector.addresses : "its host");
}

bool tell_collector(void (*write)(FILE *, const void *), const void *argument,
                    bool compares_clocks) {
    static bool has_failed;
    if (!has_collector() || __atomic_load_n(&has_failed, __ATOMIC_RELAXED)) return false;
    int saved_errno = errno;
    place_t place = own_place();
    int link = connect_to_collector(&place);
    char *text = NULL;
    size_t length = 0;
    FILE *out = link < 0 ? NULL : open_memstream(&text, &length);
    bool is_delivered = false;
    if (out) {
        fprintf(out, "%s{", collector.secret);
        if (compares_clocks &&
            !(is_collectors_kernel(&place) && place.time == collector.place.time))
            write_clock_reading(out, link);
        write_process(out, &place);
        fputs("\"body\":", out);
        write(out, argument);
        fputs("}\n", out);
        is_delivered = !fclose(out) && transfer(link, text, length, true) &&
                       transfer(link, &(uint64_t){0}, sizeof(uint64_t), false);
        free(text);
    }
    if (link >= 0) close(link);
    if (!is_delivered && !__atomic_exchange_n(&has_failed, true, __ATOMIC_RELAXED)) complain();
    errno = saved_errno;
    return is_delivered;
}

void await_report(void) {
    if (!collector.is_known || getpid() != collector.job_pid) return;
    place_t place = own_place();
    if (!is_collectors_kernel(&place) || place.pids != collector.place.pids) return;
    int link = connect_to_collector(&place);
    if (link < 0) return;
    ask(link, "end", &(uint64_t){0});
    close(link);
}
