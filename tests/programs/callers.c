/* Calls one leaf along several ways. Usage: callers split|recursion|signal|thread|deep|memcpy */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CALLED __attribute__((noinline, noclone))

volatile unsigned long state;

CALLED void leaf(long rounds)
{
    while (rounds--) state = state * 31 + 1; /* leaf line */
}

CALLED void split(void)
{
    long unit = 20000 + rand() % 20000;
    leaf(3 * unit); /* three quarters */
    leaf(unit);     /* one quarter */
    state++;
}

CALLED void descend(int depth)
{
    volatile char frame[100] = {0};
    if (depth)
        descend(depth - 1); /* recursive line */
    else
        leaf(200000);
    state += frame[0];
}

CALLED void on_signal(int number)
{
    leaf(200000);
    state += number;
}

static void *in_thread(void *unused)
{
    leaf(2000000); /* in a thread */
    return unused;
}

CALLED void copy(void)
{
    static char from[1 << 20], to[1 << 20];
    memcpy(to, from, sizeof to - state % 2); /* copying line */
    state += to[state % 7] + from[1]++;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    signal(SIGUSR1, on_signal);
    while (argc > 1 && clock() < CLOCKS_PER_SEC / 2) {
        if (!strcmp(argv[1], "split"))
            split();
        else if (!strcmp(argv[1], "recursion"))
            descend(20);
        else if (!strcmp(argv[1], "deep"))
            descend(300);
        else if (!strcmp(argv[1], "signal"))
            raise(SIGUSR1); /* raising line */
        else if (!strcmp(argv[1], "memcpy"))
            copy();
        else if (!pthread_create(&thread, NULL, in_thread, NULL))
            pthread_join(thread, NULL);
    }
    return 0;
}
