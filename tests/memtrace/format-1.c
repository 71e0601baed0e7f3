// The program behind format-1.trace, which every later lineheat must read.
// It was built for x86-64 with `gcc -g -O1 -static -nostdlib`, and traced with --physical.
_Alignas(4096) static volatile long cells[1024];

void _start(void)
{
    for (int index = 0; index < 16; index++)
        cells[index * 64] = cells[1023];
    __asm__ volatile("syscall" : : "a"(60), "D"(0));
}
