/* A peer that is stopped between its last check and its write keeps the buffer from its owner. */
#include "rma.h"
#include <sys/syscall.h>

static const size_t LARGE = 8 * MIB;
static bool stops;

/* Takes the C library's place for Tagwire too. */
ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long locals,
                          const struct iovec *remote, unsigned long remotes, unsigned long flags) {
    if (__atomic_exchange_n(&stops, false, __ATOMIC_RELAXED)) raise(SIGSTOP);
    return syscall(SYS_process_vm_writev, pid, local, locals, remote, remotes, flags);
}

/* Another process resumes the writer some time after it has stopped. */
static void resume_later(struct peer writer) {
    if (fork_bound() == 0) {
        usleep(3 * DOZE / 1000);
        resume(writer);
        _exit(0);
    }
}

static void check_handed_back(struct peer writer, unsigned char *bytes) {
    memset(bytes, 0, LARGE);
    await_nudge(writer);
    CHECK(is_blank(bytes, LARGE));
    dismiss(writer);
}

static void end_writing(struct peer owner, tagwire_status started) {
    CHECK(finish(started, &request) != TAGWIRE_ERROR_TIMED_OUT && !stops);
    nudge(owner);
    await_nudge(owner);
}

static void send_and_stop(struct peer receiver) {
    greet(receiver);
    stops = true;
    end_writing(receiver, tagwire_send(worker, receiver.endpoint, KEY(1), pattern(1, LARGE), LARGE,
                                       &request));
}

enum ending { COMPLETION, DISCONNECTION, DESTRUCTION };

static void in_a_message(enum ending ending) {
    struct peer sender = spawn("sender", send_and_stop);
    struct counted receive = COUNTED;
    unsigned char *bytes = blank(LARGE);
    greet(sender);
    await_message(sender, 1);
    PENDING(tagwire_receive(worker, FROM(0, 1), bytes, LARGE, &receive.request));
    CHECK(WIFSTOPPED(wait_status(sender.pid, WUNTRACED)));
    resume_later(sender);
    if (ending == DESTRUCTION) {
        tagwire_worker_destroy(worker);
        worker = NULL;
    } else if (ending == DISCONNECTION) {
        OK(tagwire_endpoint_disconnect(worker, sender.endpoint, 0));
        EXPECT(await_counted(&receive), TAGWIRE_ERROR_CLOSED);
    } else {
        OK(await_counted(&receive));
        check_pattern(bytes, 1, LARGE);
    }
    CHECK(receive.completions == 1);
    check_handed_back(sender, bytes);
}

static void put_and_stop(struct peer target) {
    tagwire_remote remote = take_offer(target);
    unsigned char *bytes = pattern(1, LARGE);
    stops = true;
    tagwire_status status = TAGWIRE_OK;
    for (uint64_t end = now() + PATIENCE; stops; CHECK(now() < end))
        status = flushed(tagwire_put(worker, remote, 0, bytes, LARGE, NULL));
    end_writing(target, status);
}

static void in_a_put(enum ending ending) {
    NEED_DIRECT_PUTS();
    struct peer origin = spawn("origin", put_and_stop);
    struct exposed it = expose(LARGE);
    offer(origin, it.region);
    CHECK(WIFSTOPPED(wait_status(origin.pid, WUNTRACED)));
    resume_later(origin);
    if (ending == DESTRUCTION) {
        tagwire_worker_destroy(worker);
        worker = NULL;
    } else {
        OK(tagwire_region_destroy(worker, it.region));
    }
    check_handed_back(origin, it.bytes);
}

int main(void) {
    RUN_ON(ALWAYS_CMA, REGISTERED, in_a_message(COMPLETION));
    RUN_ON(ALWAYS_CMA, REGISTERED, in_a_message(DISCONNECTION));
    RUN_ON(ALWAYS_CMA, REGISTERED, in_a_message(DESTRUCTION));
    RUN_ON(ALWAYS_CMA, REGISTERED, in_a_put(COMPLETION));
    RUN_ON(ALWAYS_CMA, REGISTERED, in_a_put(DESTRUCTION));
    return failures;
}
