/* For ten minutes, 64 threads wander at random through 16 functions, 12 calls deep, and compute or sleep there. */
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define THREADS 64

static __thread volatile unsigned long state;
static void (*const ways[16])(int);

static void rest(void)
{
    if (state >> 52 == 0)
        usleep(100000 + state % 500000);
    for (volatile int i = 0; i < 50; i++);
}

#define WAY(n)                                                 \
    static void way##n(int depth)                              \
    {                                                          \
        state = state * 6364136223846793005 + 2 * n + 1;       \
        if (depth)                                             \
            ways[state >> 40 & 15](depth - 1);                 \
        else                                                   \
            rest();                                            \
        state++;                                               \
    }
WAY(0) WAY(1) WAY(2) WAY(3) WAY(4) WAY(5) WAY(6) WAY(7) WAY(8) WAY(9) WAY(10) WAY(11) WAY(12) WAY(13) WAY(14) WAY(15)

static void (*const ways[16])(int) = {way0, way1, way2,  way3,  way4,  way5,  way6,  way7,
                                      way8, way9, way10, way11, way12, way13, way14, way15};

static void *wander(void *seed)
{
    state = (unsigned long)seed * 0x9e3779b97f4a7c15;
    for (time_t end = time(NULL) + 600; time(NULL) < end;)
        way0(12);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (long i = 1; i < THREADS; i++)
        pthread_create(&threads[i], NULL, wander, (void *)i);
    wander(NULL);
    for (int i = 1; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
