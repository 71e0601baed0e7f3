// Known allocations. A line's "=" gives its allocations, bytes, leaked bytes and temporaries.
// With an argument, it waits for SIGUSR1 first, and ends by SIGKILL.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile kept[1000];
void *volatile block;
volatile size_t too_much = SIZE_MAX / 2, nothing = 0;
const char *volatile text = "fifteen letters";

static void plain(void) {
    for (int i = 0; i < 1000; i++) {
        block = malloc(24); // = 1000 24000 0 1000
        free(block);
    }
    for (int i = 0; i < 1000; i++)
        kept[i] = calloc(5, 8); // = 1000 40000 16000 0
    block = malloc(1 << 20); // = 1 1048576 0 1 at the peak
    free(block);
    for (int i = 0; i < 600; i++)
        free(kept[i]);
    block = strdup(text); // = 1 16 16 0
    block = strndup(text, 4); // = 1 5 5 0
}

static void aligned(void) {
    void *result = NULL;
    if (posix_memalign(&result, 64, 100) == 0) // = 1 100 100 0
        block = result;
    if (posix_memalign(&result, 3, 100) == 0)
        abort();
    block = aligned_alloc(256, 512); // = 1 512 0 1
    free(block);
    block = memalign(32, 70); // = 1 70 70 0
    block = memalign(8, 9); // = 1 9 9 0
}

static void resized(void) {
    block = NULL;
    block = realloc(block, 1000); // = 1 1000 0 1
    block = realloc(block, 999); // = 1 999 0 1
    block = reallocarray(block, 1000, 200); // = 1 200000 200000 0
    kept[0] = realloc(block, too_much);
    kept[1] = reallocarray(block, too_much, 4);
    kept[2] = malloc(too_much);
    kept[3] = calloc(too_much, 4);
    block = malloc(50); // = 1 50 0 1
    // Some allocators give a block of no bytes here, and others none.
    block = realloc(block, nothing); // unchecked
    free(block);
}

static void *release(void *unused) {
    for (int i = 0; i < 10; i++)
        free(kept[i]);
    return unused;
}

static void handed_over(void) {
    pthread_t thread;
    for (int i = 0; i < 11; i++)
        kept[i] = malloc(300); // = 11 3300 300 0
    pthread_create(&thread, NULL, release, NULL); // unchecked
    pthread_join(thread, NULL);
}

static void await_signal(void) {
    void *volatile early[2] = {malloc(5000), malloc(6000)};
    sigset_t signals;
    int number;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (write(1, "ready\n", 6) != 6 || sigwait(&signals, &number) != 0)
        abort();
    free(early[0]);
    block = realloc(early[1], 7000); // when attached: 1 7000 7000 0
}

int main(int argc, char **argv) {
    if (argc > 1)
        await_signal();
    plain();
    aligned();
    resized();
    handed_over();
    if (argc > 1)
        raise(SIGKILL);
    return 0;
}
