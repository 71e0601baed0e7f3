// One step of a build or of a pipeline, run as `step KIND MS`.
//
// A task works for MS milliseconds. A filter copies its input, and works that long for each block.

#include "work.h"
#include <stdio.h>

static void filter(int is_plain, double ms) {
    static char block[16384];
    size_t size;
    setbuf(stdout, NULL);
    while ((size = fread(block, 1, sizeof block, stdin)) > 0) {
        if (is_plain) {
            WORK(ms);
        } else {
            WORK(scaled("filter", ms));
        }
        fwrite(block, 1, size, stdout);
    }
}

int main(int argc, char **argv) {
    const char *kind = argc == 3 ? argv[1] : "";
    double ms = argc == 3 ? atof(argv[2]) : 0;
    if (strcmp(kind, "marked-task") == 0) {
        WORK(scaled("task", ms));
    } else if (strcmp(kind, "plain-task") == 0) {
        WORK(ms);
    } else if (strcmp(kind, "marked-filter") == 0) {
        filter(0, ms);
    } else if (strcmp(kind, "plain-filter") == 0) {
        filter(1, ms);
    } else {
        fputs("usage: step {marked,plain}-{task,filter} MS\n", stderr);
        return 2;
    }
    return 0;
}
