// Allocations across fork, exec and spawn, marked as in blocks.c. Its arguments are other programs to run.
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;
void *volatile block;

// Fails too if the child was ever stopped.
static void reap(void) {
    int status;
    if (waitpid(-1, &status, WUNTRACED) < 0 || status != 0)
        abort();
}

int main(int argc, char **argv) {
    void *volatile inherited = malloc(1000); // = 1 1000 1000 0
    for (int i = 0; i < 5; i++) {
        if (fork() == 0) {
            block = malloc(20000); // = 5 100000 100000 0
            free(inherited);
            if (fork() == 0) {
                block = malloc(3); // = 5 15 0 5
                free(block);
                _exit(0);
            }
            reap();
            _exit(0);
        }
        reap();
    }
    if (argc < 3)
        return 0;
    pid_t child;
    if (posix_spawn(&child, argv[1], NULL, NULL, (char *[]){argv[1], NULL}, environ) != 0)
        abort();
    reap();
    execv(argv[2], (char *[]){argv[2], NULL});
    abort();
}
