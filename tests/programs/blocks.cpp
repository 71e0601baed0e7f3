// Known allocations, marked as in blocks.c, and run in the same two ways.
#include <csignal>
#include <cstdint>
#include <map>
#include <memory>
#include <new>
#include <string>
#include <unistd.h>
#include <vector>

struct Point { long x, y, z; };
struct alignas(128) Wide { char bytes[256]; };

void *volatile block;
volatile std::size_t too_much = SIZE_MAX / 4;

static void operators() {
    for (int i = 0; i < 500; i++) {
        block = new Point; // = 500 12000 0 500
        delete static_cast<Point *>(block);
    }
    block = new char[70000]; // = 1 70000 0 1
    delete[] static_cast<char *>(block);
    block = new int[10]; // = 1 40 40 0
    block = new (std::nothrow) Point; // = 1 24 24 0
    block = new Wide; // = 1 256 0 1
    delete static_cast<Wide *>(block);
}

static void containers() {
    std::vector<int> numbers;
    for (int i = 0; i < 1024; i++)
        numbers.push_back(i); // = 11 8188 0 0
    block = numbers.data();
    std::string text(100, 'x'); // = 1 101 0 0
    block = text.data();
    std::map<int, int> map;
    for (int i = 0; i < 20; i++)
        map[i] = i; // = 20 800 0 0
    block = std::make_unique<Point>().release(); // = 1 24 24 0
}

// The exception crosses operator new, and later calls must still be seen.
static void failing() {
    try {
        block = new char[too_much]; // unchecked
        _exit(1);
    } catch (const std::bad_alloc &) {
    }
}

int main(int argc, char **) {
    sigset_t signals;
    int number;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    if (argc > 1 && (write(1, "ready\n", 6) != 6 || sigwait(&signals, &number) != 0))
        return 1;
#ifndef NEW_NEVER_THROWS
    failing();
#endif
    containers();
    operators();
    if (argc > 1)
        raise(SIGKILL);
}
