/* Reaches one leaf over stacks that are hard to unwind. Usage: stacks WAY */
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <ucontext.h>
#endif

#define CALLED __attribute__((noinline, noclone))

static volatile unsigned long sink;
static char other_stack[1 << 16];

CALLED void leaf(void *kept, void *also_kept)
{
    __asm__ volatile("" : : "r"(kept), "r"(also_kept) : "memory");
    while (clock() < CLOCKS_PER_SEC * 3 / 4) {
        for (long i = 0; i < 5000000; i++) sink = sink * 31 + i;
        usleep(2000);
    }
}

/* gcc finds this frame by an expression that reads memory. */
CALLED void realigned(int size)
{
    _Alignas(64) char fixed[64];
    char sized[size];
    leaf(fixed, sized);
    sink++;
}

CALLED void untouched(void)
{
    char buffer[1 << 15];
    leaf(buffer, NULL);
    sink++;
}

CALLED void spin(void *kept, long rounds)
{
    __asm__ volatile("" : : "r"(kept) : "memory");
    while (rounds--) sink++;
}

/* Its frame and its callee's outlive it, since nothing else reaches so far down the stack. */
CALLED void brief(void)
{
    char buffer[1 << 15];
    spin(buffer, 100000);
    sink++;
}

CALLED void first(void)
{
    brief();
    sink++;
}

CALLED void second(void)
{
    spin(NULL, 500000);
    usleep(200);
    sink++;
}

CALLED void in_turns(void)
{
    while (clock() < CLOCKS_PER_SEC / 2)
        first(), second();
}

CALLED void deep(int depth)
{
    volatile char frame[2000];
    frame[0] = frame[1999] = 0;
    if (depth)
        deep(depth - 1);
    else
        leaf(NULL, NULL);
    sink += frame[0];
}

CALLED void plain(void)
{
    leaf(NULL, NULL);
    sink++;
}

CALLED void on_signal(int number)
{
    leaf(NULL, NULL);
    sink += number;
}

CALLED void on_alternate_stack(void)
{
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

CALLED void in_coroutine(void)
{
#ifdef __GLIBC__
    static ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack};
    inner.uc_link = &outer;
    makecontext(&inner, plain, 0);
    swapcontext(&outer, &inner);
#endif
}

int main(int argc, char **argv)
{
    const char *way = argv[argc - 1];
    if (!strcmp(way, "realigned"))
        realigned(8 * argc);
    else if (!strcmp(way, "untouched"))
        untouched();
    else if (!strcmp(way, "brief"))
        in_turns();
    else if (!strcmp(way, "deep"))
        deep(300);
    else if (!strcmp(way, "alternate"))
        on_alternate_stack();
    else if (!strcmp(way, "coroutine"))
        in_coroutine();
    else
        plain();
    return sink == 1;
}
