// Threads that meet at locks and barriers.

#include "scenario.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_spinlock_t spin_lock;
static pthread_barrier_t barrier;

static void *use_mutex(void *unused) {
    for (int i = 0; i < 100; i++) {
        pthread_mutex_lock(&mutex);
        WORK(scaled("inside", first_ms));
        pthread_mutex_unlock(&mutex);
        WORK(scaled("outside", second_ms));
    }
    return unused;
}

// Two threads alternate between work inside a mutex and work outside it.
static void contended(void) { run_pair(use_mutex, use_mutex); }

static void *use_spin_lock(void *unused) {
    for (int i = 0; i < 100; i++) {
        pthread_spin_lock(&spin_lock);
        WORK(scaled("inside-spin-lock", first_ms));
        pthread_spin_unlock(&spin_lock);
        WORK(second_ms);
    }
    return unused;
}

// Two threads alternate between work inside a spin lock and work outside it.
static void spinning(void) {
    pthread_spin_init(&spin_lock, PTHREAD_PROCESS_PRIVATE);
    run_pair(use_spin_lock, use_spin_lock);
}

static void *lock_at_once(void *unused) {
    pthread_mutex_lock(&mutex);
    WORK(second_ms);
    pthread_mutex_unlock(&mutex);
    return unused;
}

static void *lock_after_work(void *unused) {
    WORK(scaled("before-lock", first_ms));
    return lock_at_once(unused);
}

// The marked work keeps one thread from the mutex until the other's work inside it is over.
static void never_contended(void) { run_pair(lock_at_once, lock_after_work); }

static void *steady_phases(void *unused) {
    for (int i = 0; i < 50; i++) {
        WORK(scaled("phase", first_ms));
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

static void *uneven_phases(void *unused) {
    for (int i = 0; i < 50; i++) {
        WORK(i % 2 ? second_ms : second_ms / 3);
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

// Steady phases run beside phases that are long and short by turns.
static void barriers(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    run_pair(steady_phases, uneven_phases);
}

// Each parallel loop has a long iteration and a short one, whose thread then spins.
static void openmp(void) {
    for (int round = 0; round < 250; round++) {
#pragma omp parallel for num_threads(2)
        for (int i = 0; i < 2; i++) {
            if (i == 1) {
                WORK(scaled("iteration", first_ms));
            } else {
                WORK(second_ms);
            }
        }
    }
}

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"contended", contended}, {"spinning", spinning}, {"never-contended", never_contended},
        {"barriers", barriers},   {"openmp", openmp},     {NULL, NULL},
    };
    return run_scenario(scenarios, argc, argv);
}
