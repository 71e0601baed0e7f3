// Ways to start processes that all call `counted` once. The arguments are the way and the number of children.
#define _GNU_SOURCE
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile block;

__attribute__((noipa)) void counted(void) {
    block = malloc(8); // allocates
}

static void start_child(const char *way, char *program) {
    if (!strcmp(way, "spawn")) {
        pid_t child;
        posix_spawn(&child, program, NULL, NULL, (char *[]){program, "fork", "0", NULL}, environ);
    } else if (!strcmp(way, "vfork")) {
        if (vfork() == 0) counted(), _exit(0);
    } else if (!strcmp(way, "clone")) {
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) counted(), _exit(0);
    } else if (fork() == 0) {
        counted(), _exit(0);
    }
}

// With a third argument, it prints where `counted` is, and waits until a file of that name exists.
int main(int argc, char **argv) {
    counted();
    if (argc > 3) {
        printf("%lx ready\n", (unsigned long)counted);
        fflush(stdout);
        while (access(argv[3], F_OK)) usleep(1000);
    }
    for (int i = 0; i < atoi(argv[2]); i++) {
        start_child(argv[1], argv[0]);
        wait(NULL);
    }
    puts("done");
}
