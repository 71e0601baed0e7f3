/* Runs code that is not mapped from its own file in the usual way. Usage: moves (huge ROUNDS | member FILE ADDRESS) */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE 4096

__attribute__((noinline, section("moved"), aligned(PAGE))) void spin(long rounds)
{
    for (volatile long i = 0; i < rounds; i++); /* hot line */
}

int main(int argc, char **argv)
{
    static char kept[PAGE];
    if (argc == 3) {
        memcpy(kept, spin, PAGE);
        mmap(spin, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        memcpy(spin, kept, PAGE);
        mprotect(spin, PAGE, PROT_READ | PROT_EXEC);
        fputs("moved\n", stderr);
        spin(atol(argv[2]));
    } else if (argc == 4) {
        long address = strtol(argv[3], NULL, 16);
        void (*copy)(long) = mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(argv[2], O_RDONLY), PAGE + address);
        copy(200000000);
    }
}
