/* Wanders at random through 16 functions, 12 calls deep, so that nearly every sample has a stack of its own. */
#include <time.h>

volatile unsigned long state = 1;
static void (*const ways[16])(int);

#define WAY(n)                                                 \
    static void way##n(int depth)                              \
    {                                                          \
        state = state * 6364136223846793005 + 2 * n + 1;       \
        if (depth)                                             \
            ways[state >> 60](depth - 1);                      \
        else                                                   \
            for (volatile int i = 0; i < 2000; i++);           \
        state++;                                               \
    }
WAY(0) WAY(1) WAY(2) WAY(3) WAY(4) WAY(5) WAY(6) WAY(7) WAY(8) WAY(9) WAY(10) WAY(11) WAY(12) WAY(13) WAY(14) WAY(15)

static void (*const ways[16])(int) = {way0, way1, way2,  way3,  way4,  way5,  way6,  way7,
                                      way8, way9, way10, way11, way12, way13, way14, way15};

int main(void)
{
    while (clock() < 11 * CLOCKS_PER_SEC)
        for (int i = 0; i < 1000; i++)
            way0(12);
}
