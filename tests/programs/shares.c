/* Spends 60, 30 and 10 percent of its time on three lines. Usage: shares [MILLISECONDS] */
#include <stdlib.h>
#include <time.h>

/* The same instructions at the same alignment, so that every round costs the same. */
#if defined(__x86_64__)
#define SPIN(rounds) { long n = rounds; __asm__ volatile(".p2align 6\n1: dec %0\n jnz 1b" : "+r"(n)); }
#else
#define SPIN(rounds) { long n = rounds; __asm__ volatile(".p2align 6\n1: subs %0, %0, 1\n b.ne 1b" : "+r"(n) :: "cc"); }
#endif

static void work(long unit)
{
    SPIN(6 * unit); /* sixty */
    SPIN(3 * unit); /* thirty */
    SPIN(1 * unit); /* ten */
}

int main(int argc, char **argv)
{
    long milliseconds = argc > 1 ? atol(argv[1]) : 2000;
    /* Rounds of varying length cannot fall into step with the sampling. */
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
        work(100000 + rand() % 100000);
    return 0;
}
