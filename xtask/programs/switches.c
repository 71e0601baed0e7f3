/* Two processes pass a byte to and fro on one CPU. Writes the microseconds of one switch to switches.txt. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 200000 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

int main(void)
{
    int there[2], back[2];
    char byte = 0;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) || pipe(there) || pipe(back))
        return 1;
    if (fork() == 0) {
        for (int round = 0; round < ROUNDS; round++)
            if (read(there[0], &byte, 1) != 1 || write(back[1], &byte, 1) != 1)
                return 1;
        return 0;
    }
    double start = now();
    for (int round = 0; round < ROUNDS; round++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            return 1;
    double each = (now() - start) / (2 * ROUNDS);
    wait(NULL);
    FILE *result = fopen("switches.txt", "w");
    if (!result)
        return 1;
    fprintf(result, "%f", each);
    return fclose(result);
}
