/* Does something that a profiler could get in the way of, and writes what it sees to the file `seen`.
 * Usage: awkward WAY */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static FILE *seen;
static volatile long sum;
static volatile sig_atomic_t signals;
static void *volatile block;

__attribute__((noipa)) static void work(long rounds)
{
    block = malloc(64);
    while (rounds-- > 0)
        sum += rounds;
    free(block);
}

static void count(int number)
{
    (void)number;
    signals++;
}

static void *in_thread(void *unused)
{
    work(1000);
    return unused;
}

static void surroundings(void)
{
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < 40; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0)
            fprintf(seen, "signal %d: %d %d\n", number, action.sa_handler == SIG_IGN, sigismember(&mask, number));
    }
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        getrlimit(resource, &limit);
        fprintf(seen, "limit %d: %lu %lu\n", resource, limit.rlim_cur, limit.rlim_max);
    }
    for (int descriptor = 0; descriptor < 100; descriptor++)
        if (fcntl(descriptor, F_GETFD) != -1)
            fprintf(seen, "descriptor %d%s\n", descriptor, descriptor == fileno(seen) ? " is mine" : "");
    for (char **variable = environ; *variable; variable++)
        if (strncmp(*variable, "_=", 2))
            fprintf(seen, "%s\n", *variable);
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    fprintf(seen, "umask %o, nice %d, %d CPUs\n", umask(0), getpriority(PRIO_PROCESS, 0), CPU_COUNT(&cpus));
}

int main(int argc, char **argv)
{
    const char *way = argc > 1 ? argv[1] : "";
    seen = fopen("seen", "a");
    setvbuf(seen, NULL, _IONBF, 0);
    work(1000);
    if (!strcmp(way, "looks around")) {
        surroundings();
    } else if (!strcmp(way, "crashes")) {
        raise(SIGSEGV);
    } else if (!strcmp(way, "is killed")) {
        raise(SIGKILL);
    } else if (!strcmp(way, "reads")) {
        for (int byte; (byte = getchar()) != EOF;)
            fputc(byte, seen);
    } else if (!strcmp(way, "reaps")) {
        if (fork() == 0)
            _exit(3);
        for (int status; wait(&status) > 0;)
            fprintf(seen, "child %d\n", WEXITSTATUS(status));
        fprintf(seen, "%s\n", strerror(errno));
    } else if (!strcmp(way, "closes all")) {
        for (int descriptor = 0; descriptor < 1024; descriptor++)
            close(descriptor);
    } else if (!strcmp(way, "unblocks")) {
        fcntl(1, F_SETFL, O_NONBLOCK);
        fcntl(2, F_SETFL, O_NONBLOCK);
    } else if (!strcmp(way, "times itself")) {
        signal(SIGPROF, count);
        setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
        while (signals < 5)
            work(10000);
    } else if (!strcmp(way, "moves out")) {
        pthread_t thread;
        pthread_create(&thread, NULL, in_thread, NULL);
        pthread_join(thread, NULL);
        fprintf(seen, "%d\n", setsid() > 0);
        execl(argv[0], argv[0], "reaps", NULL);
    } else if (!strcmp(way, "handles Ctrl-C")) {
        signal(SIGINT, count);
        puts("ready");
        for (char line[99]; fgets(line, sizeof line, stdin) && strcmp(line, "quit\n");)
            printf("%d interrupts\n", signals);
        fprintf(seen, "%d interrupts\n", signals);
    }
    work(1000);
    return 42;
}
