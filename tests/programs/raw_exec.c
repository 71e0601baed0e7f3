// Starts itself without the C library's exec functions, in the way that its first argument names.
// The child leaks, and then sleeps for as many seconds as the second argument says.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;
void *volatile block;

static void exec_by_assembly(char **words) {
#ifdef __x86_64__
    long number = SYS_execve;
    __asm__ volatile("syscall" : "+a"(number) : "D"(words[0]), "S"(words), "d"(environ) : "rcx", "r11", "memory");
#else
    register long number __asm__("x8") = SYS_execve;
    register void *path __asm__("x0") = words[0], *list __asm__("x1") = words, *variables __asm__("x2") = environ;
    __asm__ volatile("svc 0" : "+r"(path) : "r"(number), "r"(list), "r"(variables) : "memory");
#endif
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "child")) {
        block = malloc(1000); // in the child
        return sleep(atoi(argv[2]));
    }
    char *words[] = {argv[0], "child", argv[2], NULL};
    if (!fork()) {
        if (!strcmp(argv[1], "execve"))
            syscall(SYS_execve, words[0], words, environ);
        else if (!strcmp(argv[1], "execveat"))
            syscall(SYS_execveat, AT_FDCWD, words[0], words, environ, 0);
        else
            exec_by_assembly(words);
        abort();
    }
    int status;
    wait(&status);
    return status != 0;
}
