// Calls one function of plain lines and branches, and writes how many nanoseconds that took.
// Each line is one block, so a probe on each block is a probe on each line's first instruction.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile unsigned long a = 1, b = 2;

__attribute__((noinline)) void step(long n) {
    a = a * 31 + n;
    b ^= a >> 3;
    if (n % 3 == 0)
        a += 7;
    else
        b -= 5;
    a ^= b << 2;
    if (n & 4)
        b += a;
    b = b * 17 + 1;
}

#define TEN(code) code code code code code code code code code code

// It takes 200 probes, and is never called.
void wide(void) {
    TEN(TEN(rand(); rand();))
}

int main(int argc, char **argv) {
    struct timespec start, end;
    long calls = argc > 1 ? atol(argv[1]) : 0;
    puts("started");
    fflush(stdout);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long n = 0; n < calls; n++)
        step(n);
    clock_gettime(CLOCK_MONOTONIC, &end);
    FILE *out = fopen("lines.txt", "w");
    return !out || fprintf(out, "%ld", (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) < 0;
}
