/* Sends from a program's own destructor arrive. This program is linked to libtagwire.a, whose
 * destructor is then one among the program's. */
#include "rma.h"

enum { BURST = 10 };
static struct peer addressee;

__attribute__((destructor)) static void send_burst(void) {
    for (int tag = 0; addressee.endpoint && tag < BURST; tag++) send_pattern(addressee, tag, 8);
}

static void greet_and_exit(struct peer parent) {
    greet(addressee = parent);
    exit(0);
}

static void a_destructor_may_send(void) {
    struct peer sender = spawn("sender", greet_and_exit);
    greet(sender);
    for (int tag = 0; tag < BURST; tag++) receive_pattern(sender, tag, 8);
    join(sender);
}

int main(void) {
    RUN_ON(TCP, REGISTERED, a_destructor_may_send());
    return failures;
}
