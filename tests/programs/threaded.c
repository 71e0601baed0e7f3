// An interpreter whose arms jump straight to one another. It prints its own tally.
#include <stdio.h>

#define NEXT                         \
    if (position == sizeof program)  \
        return;                      \
    tally[program[position]]++;      \
    goto *arms[program[position++]]

static unsigned char program[5000];
static unsigned long tally[4], position;
unsigned long a = 1, b = 2;

__attribute__((noinline)) void run(void) {
    static const void *const arms[] = {&&add, &&mix, &&test, &&swap};
    NEXT;
add: a += 3; NEXT; // arm 0
mix: b ^= a * 11 >> 2; NEXT; // arm 1
test: if (a & 8) b += 5; else a ^= 77; NEXT; // arm 2
swap: a = b % (a | 1); NEXT; // arm 3
}

int main(void) {
    for (unsigned n = 0; n < sizeof program; n++)
        program[n] = n * n * 2654435761u >> 30;
    run();
    printf("tally %lu %lu %lu %lu\n", tally[0], tally[1], tally[2], tally[3]);
}
