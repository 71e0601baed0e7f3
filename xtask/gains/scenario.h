// What the programs with threads share. Each is run as `PROGRAM SCENARIO [FIRST_MS SECOND_MS]`.

#include "work.h"
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

// The lengths of a scenario's two kinds of work, in the order in which its comment names them.
static double first_ms;
static double second_ms;

struct scenario {
    const char *name;
    void (*run)(void);
};

static inline pthread_t start(void *(*entry)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, entry, NULL) != 0) {
        abort();
    }
    return thread;
}

static inline void join(pthread_t thread) { pthread_join(thread, NULL); }

static inline void run_pair(void *(*first)(void *), void *(*second)(void *)) {
    pthread_t first_thread = start(first);
    pthread_t second_thread = start(second);
    join(first_thread);
    join(second_thread);
}

// Runs the scenario that the arguments name. An entry without a name ends `scenarios`.
static inline int run_scenario(const struct scenario *scenarios, int argc, char **argv) {
    if (argc == 4) {
        first_ms = atof(argv[2]);
        second_ms = atof(argv[3]);
    }
    for (; argc > 1 && scenarios->name; scenarios++) {
        if (strcmp(scenarios->name, argv[1]) == 0) {
            scenarios->run();
            return 0;
        }
    }
    fprintf(stderr, "usage: %s SCENARIO [FIRST_MS SECOND_MS]\n", argv[0]);
    return 2;
}
