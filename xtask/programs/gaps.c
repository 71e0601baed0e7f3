/* Keeps every CPU busy reading the clock, and writes to gaps.txt what
 * percentage of the time was taken from it. That shows a drag far smaller than
 * the noise in any program's run time. Usage: gaps SECONDS [vdso] */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A reading takes far fewer ticks than this. */
enum { GAP_TICKS = 1000, STACK_IN_USE = 4096 };

static long duration;
static int enters_vdso;
static atomic_long taken;

/* Read in the program's own code, where most programs spend their time, and not in the vDSO. */
static long now(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    long ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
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
        struct timespec unused;
        if (enters_vdso)
            clock_gettime(CLOCK_MONOTONIC, &unused);
        long next = now();
        if (next - last > GAP_TICKS)
            taken += next - last;
        last = next;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    enters_vdso = argc > 2;
    long start = now();
    usleep(100000);
    duration = (now() - start) * 10 * (argc > 1 ? atol(argv[1]) : 1);
    size_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t threads[cpus];
    for (size_t cpu = 0; cpu < cpus; cpu++)
        pthread_create(&threads[cpu], NULL, watch, (void *)cpu);
    for (size_t cpu = 0; cpu < cpus; cpu++)
        pthread_join(threads[cpu], NULL);
    FILE *out = fopen("gaps.txt", "w");
    return !out || fprintf(out, "%f", 100.0 * taken / duration / cpus) < 0 || fclose(out);
}
