/* A library for static_tls.c. Each copy that is loaded takes a word of the static TLS block. */

static __thread __attribute__((tls_model("initial-exec"))) long word;

long *filler_word(void) { return &word; }
