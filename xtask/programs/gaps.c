/* Keeps every CPU busy reading the clock, and writes to gaps.txt what
 * percentage of the time was taken from it. That shows a drag far smaller than
 * the noise in any program's run time. Usage: gaps SECONDS */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A reading takes far less than this. */
enum { GAP_NS = 400, STACK_IN_USE = 4096 };

static long duration;
static atomic_long taken;

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *watch(void *cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET((size_t)cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
    volatile char *frame = alloca(STACK_IN_USE);
    frame[0] = 0;
    for (long start = now(), last = start; last - start < duration;) {
        long next = now();
        if (next - last > GAP_NS)
            taken += next - last;
        last = next;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    duration = (argc > 1 ? atol(argv[1]) : 1) * 1000000000;
    size_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t threads[cpus];
    for (size_t cpu = 0; cpu < cpus; cpu++)
        pthread_create(&threads[cpu], NULL, watch, (void *)cpu);
    for (size_t cpu = 0; cpu < cpus; cpu++)
        pthread_join(threads[cpu], NULL);
    FILE *out = fopen("gaps.txt", "w");
    return !out || fprintf(out, "%f", 100.0 * taken / duration / cpus) < 0;
}
