/* `perf.data` is of this program on aarch64, under qemu:
 *   gcc -g -O2 -fomit-frame-pointer -static -nostdlib -Wl,--build-id,-z,max-page-size=4096 /opt/app.c -o /opt/app
 *   perf record -z -F 200 --call-graph dwarf,128 -e cpu-clock:u /opt/app
 * `report.txt` is what `perf report --children --sort symbol` made of it there. */
volatile unsigned long state;

__attribute__((noipa)) void leaf(long rounds)
{
    while (rounds--) state = state * 31 + 1; /* leaf line */
}

__attribute__((noipa)) void often(void)
{
    leaf(300000);
    state++;
}

__attribute__((noipa)) void seldom(void)
{
    leaf(100000);
    for (int i = 0; i < 100000; i++) state += i;
}

void _start(void)
{
    for (int round = 0; round < 500; round++) often(), seldom();
    __asm__ volatile("mov x0, 0; mov x8, 93; svc 0");
}
