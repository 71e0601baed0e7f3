// churn PAIRS THREADS [stop]: each thread allocates flat out, and keeps its latest 1,000 blocks.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static long pairs;
const char *volatile text = "fifteen letters";

static void *churn(void *unused) {
    void *volatile live[1000] = {0};
    for (long i = 0; i < pairs; i++) {
        free(live[i % 1000]);
        if (i % 10 == 0)
            live[i % 1000] = strdup(text); // copied
        else
            live[i % 1000] = malloc(200); // direct
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[16];
    int count = atoi(argv[2]);
    pairs = atol(argv[1]);
    if (argc > 3)
        raise(SIGSTOP);
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}
