/* Keeps every CPU busy on a few hundred addresses, until it is killed. */
#include <pthread.h>
#include <unistd.h>

#define FOUR(x) x x x x

static void *count(void *unused)
{
    for (volatile unsigned long counter = 0;;) {
        FOUR(FOUR(FOUR(FOUR(counter++;))))
    }
    return unused;
}

int main(void)
{
    pthread_t thread;
    for (long cpu = 1; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++)
        pthread_create(&thread, NULL, count, NULL);
    count(NULL);
}
