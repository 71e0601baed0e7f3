// Locks its memory, allocates in a new thread, and prints how many KiB are locked.
// The arguments are the flags, how many MiB it maps first, and optionally a word to have it use `syscall`.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *volatile block;

static void *allocate(void *unused) {
    return block = malloc(100); // in the thread
}

int main(int argc, char **argv) {
    int flags = atoi(argv[1]);
    mallopt(M_ARENA_MAX, 1);
    block = mmap(NULL, 1 + ((size_t)atoi(argv[2]) << 20), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (argc > 3 ? syscall(SYS_mlockall, flags) : mlockall(flags)) {
        perror("mlockall");
        return 3;
    }
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    if (pthread_create(&thread, &attributes, allocate, NULL) || pthread_join(thread, NULL))
        return 4;
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    int locked;
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "VmLck: %d", &locked) == 1)
            printf("locked %d\n", locked);
}
