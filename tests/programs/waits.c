/* Programs that wait. Each prints its phases' shares by its own clock. Usage: waits WAY */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static volatile unsigned long sink;
static char buffer[1 << 20];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static int rounds = 10;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

APART static void *phases(void *unused)
{
    int zero = open("/dev/zero", O_RDONLY);
    double spent[3] = {0}, start = now();
    for (int round = 0; round < rounds; round++) {
        double before = now();
        usleep(50000); /* sleeping line */
        double slept = now();
        while (now() < slept + 0.04)
            sink += read(zero, buffer, sizeof buffer); /* reading line */
        double was_read = now();
        while (now() < was_read + 0.01)
            for (int i = 0; i < 20000; i++) sink += i; /* computing line */
        spent[0] += slept - before, spent[1] += was_read - slept, spent[2] += now() - was_read;
    }
    double all = now() - start;
    printf("shares %f %f %f of %f\n", 100 * spent[0] / all, 100 * spent[1] / all, 100 * spent[2] / all, all);
    return unused;
}

APART static void *idle(void *unused)
{
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&own);
    pthread_cond_wait(&never, &own); /* idle line */
    return unused;
}

APART static void *heartbeat(void *unused)
{
    for (;;)
        usleep(20000); /* heartbeat line */
    return unused;
}

APART static void crowd(void)
{
    pthread_t thread;
    for (int i = 0; i < 8; i++)
        pthread_create(&thread, NULL, idle, NULL);
    pthread_create(&thread, NULL, heartbeat, NULL);
    pthread_create(&thread, NULL, phases, NULL);
    fputs("running\n", stderr);
    pthread_join(thread, NULL); /* joining line */
    sink++;
}

APART static void *hold(void *unused)
{
    pthread_mutex_lock(&lock);
    sink = 1;
    usleep(600000); /* holding line */
    pthread_mutex_unlock(&lock); /* unlocking line */
    pause();
    return unused;
}

APART static void contend(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, hold, NULL);
    while (!sink)
        usleep(100);
    pthread_mutex_lock(&lock); /* locking line */
    sink++;
}

APART static void through_pipe(void)
{
    int ends[2];
    if (pipe(ends))
        abort();
    if (fork() == 0) {
        usleep(500000); /* child's line */
        sink += write(ends[1], "x", 1); /* writing line */
        _exit(0);
    }
    sink += read(ends[0], buffer, 1); /* receiving line */
}

APART static void ping_pong(void)
{
    int there[2], back[2];
    if (pipe(there) || pipe(back))
        abort();
    int is_child = fork() == 0;
    for (int i = 0; i < 50000; i++) {
        if (!is_child)
            sink += write(there[1], buffer, 1);
        sink += read(is_child ? there[0] : back[0], buffer, 1); /* short wait */
        if (is_child)
            sink += write(back[1], buffer, 1);
    }
}

APART static void fault(void)
{
    for (int round = 0; round < 400; round++) {
        volatile char *memory = mmap(0, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < 1 << 20; at += 4096)
            memory[at] = 1; /* faulting line */
        munmap((void *)memory, 1 << 20);
    }
}

int main(int argc, char **argv)
{
    const char *way = argc > 1 ? argv[1] : "";
    rounds = argc > 2 ? atoi(argv[2]) : rounds;
    if (!strcmp(way, "crowd"))
        crowd();
    else if (!strcmp(way, "mutex"))
        contend();
    else if (!strcmp(way, "pipe"))
        through_pipe();
    else if (!strcmp(way, "ping-pong"))
        ping_pong();
    else if (!strcmp(way, "faults"))
        fault();
    else
        phases(NULL);
    return 0;
}
