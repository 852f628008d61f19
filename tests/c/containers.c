/* Peers in namespaces of their own: which share memory, and that a death is seen across them. */
#include "rma.h"
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* A worker has one socket for connections, and one for wake-ups. */
enum { SOCKETS = 2 };

static char folder[] = "/tmp/Tagwire folder.XXXXXX";

static void write_file(const char *name, const char *format, int number) {
    int file = open(name, O_WRONLY);
    CHECK(file >= 0 && dprintf(file, format, number) > 0 && close(file) == 0);
}

/* Leaves the caller as user 77 of a new user namespace, and in new namespaces of the given kinds.
 */
static void contain(int kinds) {
    int user = geteuid(), group = getegid();
    CHECK(unshare(CLONE_NEWUSER | kinds) == 0);
    write_file("/proc/self/uid_map", "77 %d 1", user);
    write_file("/proc/self/setgroups", "deny", 0);
    write_file("/proc/self/gid_map", "77 %d 1", group);
    if (kinds & CLONE_NEWNS) {
        CHECK(chdir(folder) == 0 && mount("none", "/tmp", "tmpfs", 0, NULL) == 0);
        CHECK(mount(".", "/dev/shm", "none", MS_BIND, NULL) == 0);
        set("TAGWIRE_SOCKET_DIR", "/dev/shm");
    }
    /* The first process of a PID namespace takes the others with it, so the second is the peer. */
    for (int forks = kinds & CLONE_NEWPID ? 2 : 0; forks > 0; forks--)
        if (fork() != 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            int status = 0, each;
            while (wait(&each) > 0) status |= each;
            _exit(status != 0);
        }
}

static void need_namespaces(void) {
    skip_under("qemu", "a process of qemu's cannot enter a user namespace");
    pid_t child = fork_bound();
    if (child == 0) _exit(unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0);
    if (wait_status(child, 0) != 0) skip("this system forbids user namespaces");
}

static struct peer spawn_contained(int kinds, void (*body)(struct peer parent)) {
    need_namespaces();
    return spawn_after(contain, kinds, "contained", body);
}

static int files_in_folder(void) {
    int count = -2;
    DIR *listing = opendir(folder);
    CHECK(listing);
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

static void serve(struct peer parent) {
    respond(parent);
    offer_and_stand_by(parent);
}

static void shares_memory(int kinds) {
    set("TAGWIRE_DEVICES", kinds & CLONE_NEWNET ? "" : "lo");
    if (kinds & CLONE_NEWNET) set("TAGWIRE_SOCKET_DIR", folder);
    memory = ALLOCATED;
    struct peer peer = spawn_contained(kinds, serve);
    converse(peer);
    CHECK(!strncmp(path_to(peer), "shm", 3));
    void *pointer;
    tagwire_remote remote = take_offer(peer);
    OK(tagwire_remote_pointer(worker, remote, PATIENCE, &pointer));
    CHECK(pointer);
    put_and_get(remote, 0, 1, MIB);
    dismiss(peer);
    tagwire_worker_destroy(worker);
    worker = NULL;
    CHECK(files_in_folder() == 0);
}

static void leave_an_orphan(struct peer parent) {
    greet(parent);
    if (fork() == 0) await_nudge(parent);
    _exit(0);
}

static void a_death_is_seen_while_its_child_lives(int kinds) {
    tagwire_result result;
    struct peer peer = spawn_contained(kinds, leave_an_orphan);
    greet(peer);
    REFUSED(tagwire_probe(worker, FROM(peer.endpoint, 1), PATIENCE, &result, NULL),
            TAGWIRE_ERROR_PEER_LOST, "contained");
    dismiss(peer);
}

static void the_next_worker_removes_a_dead_socket(void) {
    tagwire_result result;
    set("TAGWIRE_SOCKET_DIR", folder);
    struct peer dead = spawn("dead", await_nudge), living = spawn("living", respond);
    CHECK(kill(dead.pid, SIGKILL) == 0 && wait_status(dead.pid, 0) &&
          files_in_folder() == 3 * SOCKETS);
    tagwire_worker_destroy(new_worker("next"));
    CHECK(files_in_folder() == 2 * SOCKETS);
    REFUSED(tagwire_probe(worker, FROM(dead.endpoint, 1), PATIENCE, &result, NULL),
            TAGWIRE_ERROR_PEER_LOST, "dead");
    converse(living);
    join(living);
}

static void a_missing_folder_is_named(void) {
    tagwire_context *context;
    set("TAGWIRE_SOCKET_DIR", "/no/Such folder");
    OK(tagwire_context_create(NULL, &context));
    REFUSED(tagwire_worker_create(context, NULL, &worker), TAGWIRE_ERROR_INVALID_SETTING,
            "TAGWIRE_SOCKET_DIR=\"/no/Such folder\"");
    tagwire_context_destroy(context);
}

int main(void) {
    CHECK(mkdtemp(folder));
    RUN(shares_memory(0));
    RUN(shares_memory(CLONE_NEWPID | CLONE_NEWIPC));
    RUN(shares_memory(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS));
    RUN_ON(SHM, REGISTERED, a_death_is_seen_while_its_child_lives(CLONE_NEWPID));
    RUN_ON(TCP, REGISTERED, a_death_is_seen_while_its_child_lives(CLONE_NEWPID));
    RUN(the_next_worker_removes_a_dead_socket());
    RUN(a_missing_folder_is_named());
    CHECK(rmdir(folder) == 0);
    return failures;
}
