// Ways to enter and leave a function. The argument names the one to take.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static volatile long sink;
static jmp_buf escape;

APART void nap(int n) {
    sink += n; // before the nap
    usleep(2000); // one nap
    usleep(1000), usleep(1000); // two naps
    sink -= n; // after the naps
}

APART void descend(int depth) {
    if (depth == 0) // bottom?
        usleep(2000); // at the bottom
    else
        descend(depth - 1); // deeper
    sink++; // back up
}

APART void leap(int depth) {
    if (depth == 3 && setjmp(escape)) { // landing?
        sink = getpid(); // landed
        return;
    }
    if (depth == 0)
        longjmp(escape, 1); // jump
    leap(depth - 1); // leap on
    sink++; // never
}

APART int hand_over(int n) {
    if (n % 2) // odd?
        return usleep(2000); // tail call
    return sink = n; // plain return
}

APART __attribute__((cold)) void complain(int n) {
    sink ^= n;
}

APART void mostly_fine(int n) {
    if (n % 10 == 0) { // rare?
        complain(n); // cold
        sink *= 3;
    }
    sink++; // hot
}

static inline __attribute__((always_inline)) void mix(int n) {
    sink += n; // mixed
    for (int i = 0; i < n % 4; i++) // stirring
        sink ^= i; // stirred
}

APART void mix_twice(int n) {
    mix(n);
    sink = 0;
    mix(n + 1);
}

APART void spin(void) {
    for (long n = 0;; n++) {
        if (n % 2)
            sink++; // odd round
        usleep(100); // each round
    }
}

int main(int argc, char **argv) {
    const char *way = argv[argc - 1];
    int rounds = argc + 18;
    for (int n = 0; n < rounds; n++) {
        if (!strcmp(way, "nap")) nap(n);
        if (!strcmp(way, "descend")) descend(rounds * 50);
        if (!strcmp(way, "leap")) leap(argc + 1);
        if (!strcmp(way, "hand_over")) sink = hand_over(n);
        if (!strcmp(way, "mix")) mix(n), mix_twice(n);
        if (!strcmp(way, "fork") && fork() == 0) mostly_fine(n), _exit(0);
        mostly_fine(n);
    }
    while (wait(NULL) > 0) {}
    printf("%s done\n", way);
    fflush(stdout);
    if (!strcmp(way, "spin")) spin();
}
