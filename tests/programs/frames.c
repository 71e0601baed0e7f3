// Moves pages about, and after each marked access prints the row that a trace
// should have for it: thread,op,size,vaddr,paddr. All lie at 0x7000xxxxx.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static long page;

static void expect(char op, int size, char *address)
{
    uint64_t entry = 0;
    int pagemap = open("/proc/self/pagemap", O_RDONLY);
    pread(pagemap, &entry, sizeof entry, (uintptr_t)address / page * sizeof entry);
    close(pagemap);
    uint64_t frame = entry & ((1ULL << 55) - 1);
    dprintf(1, "row %d,%c,%d,%p,0x%lx\n", gettid(), op, size, address, frame * page + (uintptr_t)address % page);
}

static void peek(char *address)
{
    *(volatile char *)address;
    expect('R', 1, address);
}

static void poke(char *address)
{
    *(volatile char *)address = 1;
    expect('W', 1, address);
}

static char *map(char *address, int pages, int flags, int fd)
{
    return mmap(address, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | flags, fd, 0);
}

int main(int count, char **arguments)
{
    page = sysconf(_SC_PAGESIZE);
    char *area = map((char *)0x700000000, 8, MAP_ANONYMOUS, -1);

    // The shared page of zeros, and then a page of its own.
    peek(area + 1);
    poke(area + 2);
    peek(area + 3);

    // The same, where the kernel writes.
    peek(area + 2 * page);
    read(open(arguments[0], O_RDONLY), area + 2 * page, 4);
    peek(area + 2 * page);

    *(volatile uint64_t *)(area + page - 3) = 1;
    expect('W', 3, area + page - 3);
    expect('W', 5, area + page);

    // Each side of a fork shares a page until it writes.
    if (fork() == 0) {
        peek(area + 4);
        poke(area + 5);
        _exit(0);
    }
    wait(NULL);
    int hold[2];
    pipe(hold);
    if (fork() == 0) {
        close(hold[1]);
        _exit(read(hold[0], &count, 1));
    }
    peek(area + 6);
    poke(area + 7);
    close(hold[1]);
    wait(NULL);

    mremap(area, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, area + page);
    peek(area + page);
    madvise(area + page, page, MADV_DONTNEED);
    peek(area + page);

    map(area + page, 1, 0, open(arguments[0], O_RDONLY));
    peek(area + page + 8);
    poke(area + page + 9);
    poke(area + 5 * page);
    return munmap(area, 8 * page);
}
