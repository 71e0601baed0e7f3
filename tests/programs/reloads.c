// The time is in two small helpers, but the fix is in main, which loads the same settings for every job.
#include <stdio.h>
#include <stdlib.h>

#define NOINLINE __attribute__((noinline))

static volatile long sink;

NOINLINE static void scan(void)
{
    for (long i = 0; i < 1000000; i++)
        sink += i;
}

NOINLINE static void hash(void)
{
    for (long i = 0; i < 1000000; i++)
        sink ^= i;
}

NOINLINE static long *load_settings(void)
{
    scan(); // scans
    hash();
    long *settings = malloc(sizeof *settings);
    *settings = sink;
    return settings;
}

int main(void)
{
    long sum = 0;
    for (int job = 0; job < 150; job++) {
        sum += *load_settings(); // loads
    }
    printf("%ld\n", sum);
}
