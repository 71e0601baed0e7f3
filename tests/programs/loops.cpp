// Each function is called 10 times, and one of its lines inlines a loop of 1,000 rounds.
#include <unistd.h>

#define INLINED static inline __attribute__((always_inline))
#define TIMED extern "C" __attribute__((noinline))

volatile long sink;
volatile int rounds = 1000;
volatile int left;
volatile int position;

TIMED void step(int i) { sink += i; }

TIMED void fail_at_the_end(int i) {
    if (i == rounds - 1 && left++ % 2) {
        usleep(20000);
        throw i;
    }
}

INLINED void call_each(void (*visit)(int)) {
    for (int i = 0; i < rounds; i++)
        visit(i);
}

INLINED void call_seldom() {
    for (int i = 0; i < rounds; i++) {
        if (__builtin_expect(i == 500, 0))
            step(i);
        sink += 1;
    }
}

INLINED void dispatch() {
    for (int i = 0; i < rounds; i++) {
        switch ((i + left) % 7) {
        case 0: sink += 3; break;
        case 1: sink ^= 5; break;
        case 2: sink *= 7; break;
        case 3: sink -= i; break;
        case 4: sink |= 9; break;
        case 5: sink >>= 1; break;
        }
    }
}

INLINED void drain() {
    while (--left > 0) {
    }
}

INLINED bool is_drained() { return --left <= 0; }

TIMED void with_calls() {
    call_each(step); // calls in each round
    sink = 0;
}

TIMED void with_a_rare_call() {
    call_seldom(); // calls in one round
    sink = 0;
}

TIMED void with_a_switch() {
    dispatch(); // jumps by a table
    sink = 0;
}

TIMED void with_an_exception() {
    try {
        call_each(fail_at_the_end); // throws every other time
    } catch (int) {
        sink = 1; // caught
    }
    sink = 0;
}

INLINED void drain_or_throw() {
    do
        fail_at_the_end(position++);
    while (position < rounds);
}

// When optimised, the test's branch leads straight into the loop.
TIMED void left_by_an_exception() {
    if (position == 0) {
        drain_or_throw(); // leaves every other time
        sink = 0;
    }
}

INLINED void only_a_loop() {
    drain(); // starts the copy
}

TIMED void with_its_own_loop() {
    left = rounds;
    while (!is_drained())
        sink += 1; // own body
}

int main() {
    for (int call = 0; call < 10; call++) {
        with_calls();
        with_a_rare_call();
        with_a_switch();
        with_its_own_loop();
        left = rounds;
        only_a_loop();
    }
    for (int call = 0; call < 10; call++)
        with_an_exception();
    for (int call = 0; call < 10; call++) {
        try {
            position = 0;
            left_by_an_exception();
        } catch (int) {
        }
    }
}
