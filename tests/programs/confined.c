// Confines itself in the way that its first argument names, and then allocates or runs the remaining arguments.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), RETURN(action)
#define PROGRAM(...) \
    (&(struct sock_fprog){sizeof((struct sock_filter[]){__VA_ARGS__}) / 8, (struct sock_filter[]){__VA_ARGS__}})
#define CHECK(call) if ((call) < 0) { perror(#call); exit(9); }
#define BY_PRCTL(...) CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PROGRAM(LOAD(nr), __VA_ARGS__)))

void *volatile block;
static void (*in_plugin)(void);
static int gate[2];
static _Atomic int has_started;

static void allocate(void) {
    for (int i = 0; i < 10; i++) {
        block = malloc(100); // direct
        block = strdup("through the C library");
    }
    if (in_plugin)
        in_plugin();
}

static void *allocate_later(void *unused) {
    char byte;
    has_started = 1;
    CHECK(read(gate[0], &byte, 1));
    allocate();
    CHECK(write(1, "finished\n", 9));
    _exit(0);
}

// The filter binds a thread that has not allocated yet, and allows only what the program itself needs.
static void allow_few(void) {
    pthread_t thread;
    mallopt(M_ARENA_MAX, 1);
    CHECK(pipe(gate));
    pthread_create(&thread, NULL, allocate_later, NULL);
    // libseccomp makes these two calls, which fail, to learn what the kernel has.
    syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL);
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, NULL);
    // Once the thread has started, it makes no call but these.
    while (!has_started)
        usleep(1000);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                  PROGRAM(LOAD(nr), ON(read, ALLOW), ON(write, ALLOW), ON(brk, ALLOW), ON(exit_group, ALLOW),
                          RETURN(KILL_PROCESS))));
    CHECK(write(gate[1], "x", 1));
    for (;;)
        ;
}

static void deny_reading(void) {
    struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_READ_FILE};
    int set = syscall(SYS_landlock_create_ruleset, &rules, sizeof rules, 0);
    CHECK(syscall(SYS_landlock_restrict_self, set, 0));
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    // The allocator makes its own first system calls here.
    free(block = malloc(1));
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    in_plugin = plugin ? dlsym(plugin, "allocate") : NULL;
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (!strcmp(way, "strict")) {
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
        allocate();
        syscall(SYS_exit, write(1, "finished\n", 9) != 9);
    } else if (!strcmp(way, "few")) {
        allow_few();
    } else if (!strcmp(way, "arguments")) {
        // It traps on one option of prctl and on one flag of mmap, which only lineheat's library uses.
        BY_PRCTL(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3), LOAD(args[3]),
                 BPF_STMT(BPF_ALU | BPF_AND | BPF_K, MAP_NORESERVE), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 4, 3),
                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 3), LOAD(args[0]),
                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_GET_NAME, 0, 1), RETURN(TRAP), RETURN(ALLOW));
    } else if (!strcmp(way, "no-open")) {
        BY_PRCTL(ON(openat, KILL_PROCESS), ON(readlinkat, KILL_PROCESS), RETURN(ALLOW));
    } else if (!strcmp(way, "no-extras")) {
        BY_PRCTL(ON(gettid, KILL_PROCESS), ON(readlinkat, KILL_PROCESS), ON(process_vm_readv, KILL_PROCESS),
                 ON(rt_sigprocmask, KILL_PROCESS), RETURN(ALLOW));
    } else if (!strcmp(way, "no-shm")) {
        BY_PRCTL(ON(shmat, KILL_PROCESS), ON(shmctl, KILL_PROCESS), RETURN(ALLOW));
    } else if (!strcmp(way, "no-perf")) {
        BY_PRCTL(ON(perf_event_open, ERRNO | EPERM), RETURN(ALLOW));
    } else if (!strcmp(way, "descriptors")) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}));
    } else if (!strcmp(way, "chroot")) {
        CHECK(chroot("empty"));
    } else if (!strcmp(way, "landlock")) {
        deny_reading();
    }
    if (argc > 2)
        CHECK(execvp(argv[2], argv + 2));
    // The child of a fork is a new process to lineheat, and its parent goes on as the old one.
    int status = 0;
    if (fork())
        wait(&status);
    allocate();
    return status || write(1, "finished\n", 9) != 9;
}
