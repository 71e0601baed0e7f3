/* Runs three quarters of its instructions on one line and a quarter on another, two calls deep.
 * Usage: split [ROUNDS [calls|briefly]] */
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#define SPIN(rounds) { long n = rounds; __asm__ volatile(".p2align 6\n1: dec %0\n jnz 1b" : "+r"(n)); }
#define PAUSE() __asm__ volatile("pause")
#else
#define SPIN(rounds) { long n = rounds; __asm__ volatile(".p2align 6\n1: subs %0, %0, 1\n b.ne 1b" : "+r"(n) :: "cc"); }
#define PAUSE() __asm__ volatile("yield")
#endif

static void *volatile kept;
static const char *volatile empty = "";
static volatile size_t length;

__attribute__((noipa)) static void inner(long unit)
{
    SPIN(3 * unit); /* three quarters */
    SPIN(1 * unit); /* one quarter */
    kept = malloc(100); /* allocating line */
    PAUSE(); /* pausing line */
}

__attribute__((noipa)) static void outer(long shortest)
{
    /* Rounds of varying length cannot fall into step with the sampling. */
    inner(shortest + rand() % (2 * shortest)); /* calling line */
    free(kept);
}

int main(int argc, char **argv)
{
    for (long rounds = argc > 1 ? atol(argv[1]) : 1000; rounds > 0; rounds--) {
        if (argc > 2 && argv[2][0] == 'c')
            length = strlen(empty);
        else
            outer(argc > 2 ? 2 : 50000);
    }
    return 0;
}
