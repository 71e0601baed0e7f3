// Starts itself in every way that the C library has. Each child allocates, and prints its environment.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile block;

#define IN_CHILD(call) if (!fork()) { call; abort(); } wait(NULL)

int main(int argc, char **argv) {
    if (argc > 1) {
        block = malloc(10); // in the child
        for (int i = 1; i < argc; i++)
            printf("%s\n", argv[i]);
        for (char **variable = environ; *variable; variable++)
            printf("%s %s\n", argv[1], *variable);
        return 0;
    }
    char *words[] = {"app", "list", NULL}, *few[] = {"A=1", NULL}, *none[] = {NULL};
    char *own[] = {"B=2", "LD_PRELOAD=", "C=3", NULL};
    pid_t child;
    setenv("PATH", ":/bin", 1);
    IN_CHILD(execve("app", words, few));
    IN_CHILD(execve("app", words, none));
    IN_CHILD(execve("app", words, own));
    IN_CHILD(execv("app", words));
    IN_CHILD(execvp("app", words));
    IN_CHILD(execvpe("app", words, few));
    IN_CHILD(execl("app", "app", "1", "2", "3", "4", "5", "6", "7", "8", "9", NULL));
    IN_CHILD(execlp("app", "app", "execlp", NULL));
    IN_CHILD(execle("app", "app", "execle", NULL, few));
    IN_CHILD(fexecve(open("app", O_RDONLY), words, few));
    IN_CHILD((execl("absent", "absent", NULL), execl("app", "app", "second", NULL)));
    if (!vfork())
        _exit(execv("app", words));
    wait(NULL);
    if (posix_spawn(&child, "app", NULL, NULL, words, few) || wait(NULL) != child)
        abort();
    if (posix_spawnp(&child, "app", NULL, NULL, words, environ) || wait(NULL) != child)
        abort();
    return system("./app \"it's $0\"; exit 3") != 3 << 8 || pclose(popen("./app popen", "w")) != 0 || !system(NULL);
}
