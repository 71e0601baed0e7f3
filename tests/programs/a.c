/* Spends its time in `step`, inlined into `hot`. Usage: a [MILLISECONDS] */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

volatile unsigned long state;

static inline __attribute__((always_inline)) void step(unsigned long i)
{
    state = (state * 31 + i) % 1000003 * (state | 1) % 999983; /* hot line */
}

#ifdef PLACED
char big[1 << 20];
__attribute__((section(".hot")))
#endif
__attribute__((noinline)) void hot(unsigned long rounds)
{
    for (unsigned long i = 0; i < rounds; i++)
        step(i); /* calling line */
}

void spin(long milliseconds)
{
    struct timespec used;
    long until = -1;
    for (;;) {
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
        long now = used.tv_sec * 1000000 + used.tv_nsec / 1000;
        if (until < 0)
            until = now + 1000 * milliseconds;
        if (now >= until)
            return;
        hot(5000 + state % 5000);
    }
}

#ifndef NO_MAIN
int main(int argc, char **argv)
{
    fputs("running\n", stderr);
    spin(argc > 1 ? atol(argv[1]) : 200);
    return 0;
}
#endif
