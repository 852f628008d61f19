/* Replaces LD_PRELOAD, and has a program print it, which it starts by the function that is named.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

int main(int argc, char **argv) {
    const char *way = argv[argc - 1], *command = "printenv LD_PRELOAD";
    setenv("LD_PRELOAD", "libm.so.6", 1);
    if (!strcmp(way, "system")) return system(command) != 0;
    if (!strcmp(way, "popen")) return pclose(popen(command, "w")) != 0;
    if (!strcmp(way, "execl")) execl("/bin/sh", "sh", "-c", command, NULL);
    if (!strcmp(way, "execlp")) execlp("sh", "sh", "-c", command, NULL);
    if (!strcmp(way, "execle")) execle("/bin/sh", "sh", "-c", command, NULL, environ);
    return 1;
}
