/* What programs do to confuse a profiler. Link it with a.c. Usage: tricks NAME */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void spin(long milliseconds);
extern char __executable_start[];

static void *spin_thread(void *milliseconds)
{
    spin((long)milliseconds);
    return NULL;
}

/* Position-independent, and so it can run wherever it is copied or mapped. */
__attribute__((noinline, aligned(64))) static void countdown(long rounds)
{
    for (; rounds; rounds--) __asm__ volatile(""); /* countdown */
}

static void alternate_with_hot(void (*code)(long))
{
    for (int round = 0; round < 10; round++) {
        spin(20);
        for (clock_t end = clock() + CLOCKS_PER_SEC / 50; clock() < end;)
            code(200000);
    }
}

static void run_library(const char *name, long milliseconds)
{
    void *library = dlopen(name, RTLD_NOW);
    void (*spin_there)(long) = dlsym(library, "spin");
    printf("%p\n", spin_there);
    spin_there(milliseconds);
    dlclose(library);
}

int main(int argc, char **argv)
{
    const char *trick = argv[1];
    pthread_t threads[64];
    fputs("running\n", stderr);
    if (!strcmp(trick, "main-exits")) {
        pthread_create(threads, NULL, spin_thread, (void *)1000000);
        while (access("go", F_OK))
            usleep(1000);
        pthread_exit(NULL);
    } else if (!strcmp(trick, "threads")) {
        for (int i = 0; i < 64; i++)
            pthread_create(&threads[i], NULL, spin_thread, (void *)30);
        for (int i = 0; i < 64; i++)
            pthread_join(threads[i], NULL);
    } else if (!strcmp(trick, "processes")) {
        for (int i = 0; i < 2000; i++)
            if (fork() ? wait(NULL) < 0 : execl(argv[0], argv[0], "short", NULL))
                return 1;
    } else if (!strcmp(trick, "short")) {
        spin(1);
        return 0;
    } else if (!strcmp(trick, "long")) {
        spin(1000);
    } else if (!strcmp(trick, "libraries")) {
        run_library("./one.so", 300);
        run_library("./two.so", 600);
    } else if (!strcmp(trick, "anonymous") || !strcmp(trick, "memfd")) {
        int fd = *trick == 'm' ? memfd_create("code", 0) : -1;
        if (fd >= 0 && ftruncate(fd, 4096))
            return 1;
        void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
        memcpy(code, countdown, 64);
        __builtin___clear_cache(code, code + 64);
        if (argc > 2) {
            char name[64];
            sprintf(name, "/tmp/perf-%d.map", getpid());
            FILE *map = fopen(name, "w");
            fprintf(map, "%lx 40 %s\n", (long)code, argv[2]);
            fclose(map);
            puts(name);
        }
        alternate_with_hot(code);
    } else if (!strcmp(trick, "second-mapping")) {
        long offset = (char *)countdown - __executable_start, page = offset & -getpagesize();
        char *again = mmap(NULL, offset - page + 64, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(argv[0], O_RDONLY), page);
        alternate_with_hot((void *)(again + offset - page));
    } else if (!strcmp(trick, "vdso")) {
        struct timespec now;
        while (clock() < CLOCKS_PER_SEC / 4)
            for (int i = 0; i < 20000; i++)
                clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    } else if (!strcmp(trick, "plt")) {
        while (clock() < CLOCKS_PER_SEC)
            for (int i = 0; i < 200000; i++)
                free(NULL);
    } else if (!strcmp(trick, "faults")) {
        char *pages = mmap(NULL, 1000 * getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(pages, 1000 * getpagesize(), MADV_NOHUGEPAGE);
        for (int i = 0; i < 1000; i++)
            pages[i * getpagesize()] = 1; /* touches a page */
        for (int i = 0; i < 50; i++)
            usleep(100);
        spin(100);
    }
    double milliseconds = 0;
    for (int who = RUSAGE_CHILDREN; who <= RUSAGE_SELF; who++) {
        struct rusage usage;
        getrusage(who, &usage);
        milliseconds += 1e3 * (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec);
        milliseconds += 1e-3 * (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    }
    printf("cpu %.0f\n", milliseconds);
    return 0;
}
