/* Programs whose cost moves in time. Usage: phases (time | faults | naps | switches) */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGES 256
#define PAGE 65536

static volatile unsigned long sink;

static double now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

#define SPIN(seconds)                                                                             \
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + seconds; now(CLOCK_THREAD_CPUTIME_ID) < end;) \
        for (int i = 0; i < 100000; i++)                                                          \
    sink += i

static void *work(void *unused)
{
    pthread_setname_np(pthread_self(), "worker");
    SPIN(0.1); /* worker's line */
    return unused;
}

/* The late phase starts three seconds in, which leaves room on a busy machine. */
static void in_time(void)
{
    double start = now(CLOCK_MONOTONIC);
    SPIN(0.1); /* early line */
    while (now(CLOCK_MONOTONIC) < start + 3)
        usleep(10000);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        prctl(PR_SET_NAME, "helper");
        SPIN(0.1); /* helper's line */
        _exit(0);
    }
    wait(NULL);
}

/* Both phases take about as long, but the first has fifty times the faults. */
static void faults(void)
{
    volatile char *memory = mmap(0, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, PAGES * PAGE, MADV_NOHUGEPAGE);
    for (int round = 0; round < 1000; round++, madvise((void *)memory, PAGES * PAGE, MADV_DONTNEED))
        for (int page = 0; page < PAGES; page++)
            memory[page * PAGE] = 1; /* many faults */
    for (int round = 0; round < 20; round++, madvise((void *)memory, PAGES * PAGE, MADV_DONTNEED))
        for (int page = 0; page < PAGES; page++) {
            for (double end = now(CLOCK_MONOTONIC) + 1e-4; now(CLOCK_MONOTONIC) < end;) {}
            memory[page * PAGE] = 2; /* few faults */
        }
}

/* Two processes wake each other until this one is killed. */
static void switches(void)
{
    int there[2], back[2];
    char byte = 0;
    if (pipe(there) || pipe(back))
        abort();
    if (fork() == 0) {
        close(there[1]);
        while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {}
        _exit(0);
    }
    fputs("running\n", stderr);
    while (write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1) {}
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    else if (!strcmp(argv[1], "time"))
        in_time();
    else if (!strcmp(argv[1], "faults"))
        faults();
    else if (!strcmp(argv[1], "switches"))
        switches();
    else
        for (int nap = 0; nap < 200; nap++)
            usleep(2000);
    return 0;
}
