/* How every C test fails: it names the line and the reason, and ends its process. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A suite may define this before the include, as text that says who failed. */
#ifndef FAILURE_PREFIX
#define FAILURE_PREFIX ""
#endif

/* It runs no exit handler, since the library under test may be what is broken. */
__attribute__((format(printf, 3, 4))) static inline _Noreturn void
fail_at(const char *file, int line, const char *format, ...) {
    char reason[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: %s%s\n", file, line, FAILURE_PREFIX, reason);
    fflush(stdout);
    _exit(1);
}

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_EQ(actual, expected)                                                                \
    do {                                                                                          \
        long long actual_ = (actual), expected_ = (expected);                                     \
        if (actual_ != expected_) FAIL("%s is %lld, expected %lld", #actual, actual_, expected_); \
    } while (0)
#define CHECK_TEXT(text, part) \
    (strstr(text, part) ? (void)0 : FAIL("\"%s\" lacks \"%s\"", text, part))

#endif
