// Threads that pass jobs through a queue, or share them in a pool.

#include "scenario.h"
#include <stdatomic.h>

enum { JOBS = 200 };

// A job is only its number, so two counts make the queue.
static int pushed;
static int popped;
static int capacity = 4;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t not_empty = PTHREAD_COND_INITIALIZER;
static pthread_cond_t not_full = PTHREAD_COND_INITIALIZER;

static atomic_int next_job;

static void push(void) {
    pthread_mutex_lock(&mutex);
    while (pushed - popped == capacity) {
        pthread_cond_wait(&not_full, &mutex);
    }
    pushed++;
    pthread_cond_signal(&not_empty);
    pthread_mutex_unlock(&mutex);
}

static int pop(void) {
    pthread_mutex_lock(&mutex);
    while (pushed == popped) {
        pthread_cond_wait(&not_empty, &mutex);
    }
    int job = popped++;
    pthread_cond_signal(&not_full);
    pthread_mutex_unlock(&mutex);
    return job;
}

static void *produce(void *unused) {
    for (int i = 0; i < JOBS; i++) {
        WORK(scaled("producer", first_ms));
        push();
    }
    return unused;
}

static void *consume(void *unused) {
    for (int i = 0; i < JOBS; i++) {
        pop();
        WORK(scaled("consumer", second_ms));
    }
    return unused;
}

// A producer feeds a consumer through a short queue.
static void bounded(void) { run_pair(produce, consume); }

// A producer feeds a consumer through a queue that has room for every job.
static void roomy(void) {
    capacity = JOBS;
    run_pair(produce, consume);
}

static void do_job(int job) {
    if (job == 0) {
        WORK(scaled("first-job", first_ms));
    } else {
        WORK(scaled("other-jobs", second_ms));
    }
}

static void *take_from_counter(void *unused) {
    for (int job = next_job++; job < JOBS; job = next_job++) {
        do_job(job);
    }
    return unused;
}

// Two workers share a first job and the other jobs through an atomic counter.
static void counter_pool(void) { run_pair(take_from_counter, take_from_counter); }

static void *take_from_queue(void *unused) {
    for (int job = pop(); job < JOBS; job = pop()) {
        do_job(job);
    }
    return unused;
}

// Two workers share a first job and the other jobs through the queue.
static void queue_pool(void) {
    pthread_t first = start(take_from_queue);
    pthread_t second = start(take_from_queue);
    // The two extra jobs tell the workers to stop.
    for (int i = 0; i < JOBS + 2; i++) {
        push();
    }
    join(first);
    join(second);
}

static void *sleep_for_jobs(void *unused) {
    for (int job = next_job++; job < JOBS; job = next_job++) {
        if (job == 0) {
            usleep(1000 * scaled("first-sleep", first_ms));
        } else {
            usleep(1000 * second_ms);
        }
    }
    return unused;
}

// Two workers share a first sleep and the other sleeps, as they would requests to a server.
static void sleeping_pool(void) { run_pair(sleep_for_jobs, sleep_for_jobs); }

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"bounded", bounded},           {"roomy", roomy},
        {"counter-pool", counter_pool}, {"queue-pool", queue_pool},
        {"sleeping-pool", sleeping_pool}, {NULL, NULL},
    };
    return run_scenario(scenarios, argc, argv);
}
