/* A fixed amount of work in two functions, for comparing builds. */
volatile unsigned long state;

__attribute__((noinline)) void steady(void)
{
    for (long i = 0; i < 300000; i++) state = state % 1000003 * 31 + i; /* steady line */
}

__attribute__((noinline)) void changing(void)
{
    for (long i = 0; i < 200000; i++) state = state % 999983 * 37 + i; /* changing line */
}

int main(void)
{
    for (int round = 0; round < 60; round++) {
        steady();
        changing();
    }
}
