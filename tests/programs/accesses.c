// Makes known numbers of accesses, in the way that its argument names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long cells[64];

void *work(void *times)
{
    for (long done = 0; done < (long)times; done++)
        cells[done % 64] = done; // work
    dprintf(1, "worked %d %d %ld\n", getpid(), gettid(), (long)times);
    return NULL;
}

static void family(char *program)
{
    pthread_t threads[3];
    for (long index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, work, (void *)(100000 + index));
    for (long index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
    if (fork() == 0) {
        work((void *)2000);
        execl(program, program, "library", NULL);
    }
    wait(NULL);
    work((void *)4000);
}

static sigjmp_buf recovery;

static void recover(int signal)
{
    siglongjmp(recovery, 1);
}

__attribute__((noinline)) static void fault(volatile long *nowhere)
{
    cells[0] = 1; // before the fault
    *nowhere = 1; // the fault
}

#ifdef __x86_64__
#include <immintrin.h>
__attribute__((target("avx2"), noipa)) static void masked(__m256i *mask)
{
    _mm256_maskstore_epi32((int *)cells, *mask, *mask);
}
#endif

static void oddities(void)
{
    for (int done = 0; done < 100; done++)
        __atomic_fetch_add(&cells[0], 1, __ATOMIC_SEQ_CST); // atomic
    for (int done = 0; done < 100; done++)
        cells[1]; // unused
    signal(SIGSEGV, recover);
    for (volatile int done = 0; done < 100; done++)
        if (!sigsetjmp(recovery, 1))
            fault(NULL);
#ifdef __x86_64__
    _Alignas(32) int three_lanes[8] = {-1, 0, 0, -1, 0, -1, 0, 0};
    masked((__m256i *)three_lanes);
#endif
}

int main(int count, char **arguments)
{
    if (!strcmp(arguments[1], "family"))
        family(arguments[0]);
    if (!strcmp(arguments[1], "library"))
        ((void *(*)(void *))dlsym(dlopen("./library.so", RTLD_NOW), "work"))((void *)3000);
    if (!strcmp(arguments[1], "oddities"))
        oddities();
    if (!strcmp(arguments[1], "killed")) {
        work((void *)1000);
        pause();
    }
    if (!strcmp(arguments[1], "until-told")) {
        dprintf(1, "running\n");
        // A test that fails takes the program away, and never says stop.
        while (access("stop", F_OK) != 0 && access(arguments[0], F_OK) == 0)
            for (long done = 0; done < 10000; done++)
                cells[done % 64] = done;
        // More than the ring holds, and then a new process.
        work((void *)2000000);
        if (fork() == 0)
            execlp("touch", "touch", "finished", NULL);
        wait(NULL);
    }
    return 0;
}
