// pairs COUNT: allocates and frees that often, with 1,000 blocks live, and writes
// the seconds that it took to pairs.txt.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    static void *volatile live[1000];
    long count = argc > 1 ? atol(argv[1]) : 0;
    double start = now();
    for (long i = 0; i < count; i++) {
        free(live[i % 1000]);
        live[i % 1000] = malloc(16 + i % 1000);
    }
    double seconds = now() - start;
    FILE *out = fopen("pairs.txt", "w");
    return !out || fprintf(out, "%f", seconds) < 0 || fclose(out) != 0;
}
