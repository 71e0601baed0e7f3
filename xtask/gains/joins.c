// Threads that wait only for each other's end, or for a CPU.

#include "scenario.h"
#include <stdatomic.h>

static atomic_int is_done;

static void *marked_branch(void *unused) {
    WORK(scaled("branch", first_ms));
    is_done = 1;
    return unused;
}

static void *other_branch(void *unused) {
    WORK(second_ms);
    return unused;
}

static void *sleeping_branch(void *unused) {
    usleep(1000 * scaled("sleep", first_ms));
    return unused;
}

static void *show_progress(void *unused) {
    while (!is_done) {
        usleep(1000 * second_ms);
    }
    return unused;
}

// The marked work is followed by other work.
static void one_thread(void) {
    marked_branch(NULL);
    other_branch(NULL);
}

// The marked work runs beside other work.
static void fork_join(void) { run_pair(marked_branch, other_branch); }

// A sleep runs beside work.
static void sleep_beside_work(void) { run_pair(sleeping_branch, other_branch); }

// Three threads with the marked work compete with three that have other work.
static void many_threads(void) {
    pthread_t threads[6];
    for (int i = 0; i < 6; i++) {
        threads[i] = start(i < 3 ? marked_branch : other_branch);
    }
    for (int i = 0; i < 6; i++) {
        join(threads[i]);
    }
}

// Two threads that nobody waits for take the CPU from the main thread's work.
static void background(void) {
    pthread_detach(start(marked_branch));
    pthread_detach(start(marked_branch));
    other_branch(NULL);
}

// The main thread polls for the end of the marked work, and then does other work.
static void poll_flag(void) {
    pthread_detach(start(marked_branch));
    while (!is_done) {
        usleep(5000);
    }
    other_branch(NULL);
}

// After the marked work, the main thread joins a thread that notices only at the end of a sleep.
static void progress(void) {
    pthread_t thread = start(show_progress);
    marked_branch(NULL);
    join(thread);
}

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"one-thread", one_thread},     {"fork-join", fork_join},   {"sleep", sleep_beside_work},
        {"many-threads", many_threads}, {"background", background}, {"poll-flag", poll_flag},
        {"progress", progress},         {NULL, NULL},
    };
    return run_scenario(scenarios, argc, argv);
}
