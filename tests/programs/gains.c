// Programs in which a line's share of the critical path says little about its gain. Usage: gains SCENARIO
#define _GNU_SOURCE
#include <linux/io_uring.h>
#include <pthread.h>
#include <pty.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// Takes about `ms` milliseconds of CPU time. As a macro, it leaves its samples on the line that uses it.
#define WORK(ms)                                                                                   \
    for (unsigned long left = (ms) * 800000UL, value = 3; left > 0; left--) {                      \
        value = value * value + 1;                                                                 \
        __asm__ volatile("" : "+r"(value) : "i"(__LINE__));                                        \
    }

static atomic_int is_done;
static atomic_int next_job;
static int ends[2];

static pthread_t start(void *(*entry)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, entry, NULL);
    return thread;
}

static void *longer_branch(void *unused)
{
    usleep(600000); // longer
    return unused;
}

static void *shorter_branch(void *unused)
{
    usleep(540000); // shorter
    return unused;
}

static void tie(void)
{
    pthread_t longer = start(longer_branch);
    pthread_t shorter = start(shorter_branch);
    pthread_join(longer, NULL); // joins
    pthread_join(shorter, NULL);
}

static void *take_jobs(void *unused)
{
    for (int job = next_job++; job <= 30; job = next_job++) {
        if (job == 0)
            usleep(470000); // long job
        else
            usleep(20000); // short jobs
    }
    return unused;
}

static void pool(void)
{
    pthread_t first = start(take_jobs);
    pthread_t second = start(take_jobs);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}

static void *hog(void *unused)
{
    for (;;)
        WORK(10); // hogs
    return unused;
}

static void hogs(void)
{
    for (int i = 0; i < 3; i++)
        start(hog);
    WORK(150); // beside hogs
}

// Works, and then tells of it both by a flag and by a byte.
static void *work(void *unused)
{
    WORK(400); // awaited
    is_done = 1;
    if (ends[1] != 0)
        write(ends[1], "x", 1);
    return unused;
}

static void poll_flag(void)
{
    start(work);
    while (!is_done)
        usleep(10000);
}

static void poll_child(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(work(NULL) != NULL);
    while (waitpid(child, NULL, WNOHANG) == 0)
        usleep(10000);
}

static void *show_progress(void *unused)
{
    while (!is_done)
        usleep(50000);
    return unused;
}

static void progress(void)
{
    pthread_t thread = start(show_progress);
    work(NULL);
    pthread_join(thread, NULL);
}

static void spin(void)
{
    start(work);
    while (!is_done) {
    }
}

static void openmp(void)
{
    for (int round = 0; round < 100; round++) {
#pragma omp parallel for schedule(static) num_threads(2)
        for (int half = 0; half < 2; half++) {
            if (half == 1) {
                WORK(4); // heavy
            } else {
                WORK(1); // light
            }
        }
    }
}

static void terminal(void)
{
    char byte;
    openpty(&ends[0], &ends[1], NULL, NULL, NULL);
    start(work);
    read(ends[0], &byte, 1);
}

static void uring(void)
{
    struct io_uring_params parameters = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &parameters);
    if (ring < 0)
        _exit(77);
    int access = PROT_READ | PROT_WRITE;
    char *queue = mmap(NULL, parameters.sq_off.array + 4, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, sizeof *entry, access, MAP_SHARED, ring, IORING_OFF_SQES);
    char byte;
    pipe(ends);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = ends[0], .addr = (long)&byte, .len = 1};
    *(atomic_uint *)(queue + parameters.sq_off.tail) = 1;
    start(work);
    syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
}

static void alone(void)
{
    work(NULL); // calls
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"tie", tie},           {"pool", pool},   {"hogs", hogs},     {"poll-flag", poll_flag},
        {"poll-child", poll_child}, {"progress", progress}, {"spin", spin}, {"openmp", openmp},
        {"terminal", terminal}, {"uring", uring}, {"alone", alone},
    };
    for (size_t i = 0; argc > 1 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return 2;
}
