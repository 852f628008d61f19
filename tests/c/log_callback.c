/* A host's callback takes the lines that would go to standard error. */
#include "harness.h"
#include <sys/stat.h>

struct lines {
    char text[8192];
    int count[3];
};

static void keep(void *argument, uint32_t level, const char *line) {
    struct lines *lines = argument;
    CHECK(level == TAGWIRE_LOG_WARN || level == TAGWIRE_LOG_INFO);
    CHECK(!strchr(line, '\n'));
    lines->count[level]++;
    size_t used = strlen(lines->text);
    snprintf(lines->text + used, sizeof lines->text - used, "%s\n", line);
}

/* Makes and destroys a worker, and tells whether that printed anything on standard error. */
static bool prints(void) {
    struct stat written;
    FILE *file = tmpfile();
    int saved = dup(STDERR_FILENO);
    CHECK(file && saved >= 0 && dup2(fileno(file), STDERR_FILENO) >= 0);
    tagwire_worker_destroy(new_worker("speaker"));
    CHECK(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0);
    CHECK(fstat(fileno(file), &written) == 0 && fclose(file) == 0);
    return written.st_size > 0;
}

static void the_callback_replaces_standard_error_until_it_is_removed(void) {
    struct lines first = {0}, second = {0};
    setenv("TAGWIRE_SUMMARY", "on", 1);
    OK(tagwire_log_set_callback(keep, &first));
    CHECK(!prints());
    CHECK(strncmp(first.text, "speaker: ", 9) == 0);
    CHECK_TEXT(first.text, "speaker: unexpected messages: 0 B at most\n");
    int count = first.count[TAGWIRE_LOG_INFO];
    CHECK(count > 0);

    OK(tagwire_log_set_callback(keep, &second));
    CHECK(!prints());
    OK(tagwire_log_set_callback(NULL, NULL));
    CHECK(prints());
    CHECK(first.count[TAGWIRE_LOG_INFO] == count && second.count[TAGWIRE_LOG_INFO] == count);
}

static void the_setting_chooses_the_lines(const char *level, bool is_logged) {
    struct lines lines = {0};
    setenv("TAGWIRE_LOG", level, 1);
    setenv("TAGWIRE_DEVICES", "lo,nonesuch0", 1);
    OK(tagwire_log_set_callback(keep, &lines));
    CHECK(!prints());
    OK(tagwire_log_set_callback(NULL, NULL));
    CHECK((lines.count[TAGWIRE_LOG_WARN] > 0) == is_logged && lines.count[TAGWIRE_LOG_INFO] == 0);
    if (is_logged) CHECK_TEXT(lines.text, "no device that is up here matches nonesuch0");
}

static void a_forked_child_starts_without_it(void) {
    struct lines lines = {0};
    setenv("TAGWIRE_SUMMARY", "on", 1);
    OK(tagwire_log_set_callback(keep, &lines));
    pid_t child = fork_bound();
    if (child == 0) _exit(!prints() || lines.text[0]);
    CHECK(wait_status(child, 0) == 0);
    OK(tagwire_log_set_callback(NULL, NULL));
}

int main(void) {
    RUN(the_callback_replaces_standard_error_until_it_is_removed());
    RUN(the_setting_chooses_the_lines("warn", true));
    RUN(the_setting_chooses_the_lines("off", false));
    RUN(a_forked_child_starts_without_it());
    return failures != 0;
}
