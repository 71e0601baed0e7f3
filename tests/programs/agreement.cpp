// Has one line for each way in which two outputs could come to disagree about a line.
// It runs for as many rounds as its argument says.
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <mutex>
#include <thread>
#include <unistd.h>

static std::mutex turn;
static volatile long sink;
static char buffer[1 << 20];

// Both instances of the template share this line.
template <class Number> __attribute__((noinline)) static void add(Number count)
{
    for (Number i = 0; i < count; i++) sink = sink + i; // adds
}

__attribute__((noinline)) static void draw()
{
    for (int i = 0; i < 400000; i++) sink = rand(); // calls a library
}

static void hold()
{
    usleep(20000); // sleeps
}

int main(int, char **arguments)
{
    int zeros = open("/dev/zero", O_RDONLY);
    puts("running");
    fflush(stdout);
    for (int round = atoi(arguments[1]); round > 0; round--) {
        add<int>(6000000);
        add<long>(3000000);
        draw();
        for (int i = 0; i < 100; i++) sink = read(zeros, buffer, sizeof buffer); // enters the kernel
        turn.lock();
        std::thread waiter([] {
            std::lock_guard<std::mutex> guard(turn); // waits
        });
        hold();
        turn.unlock(); // releases
        waiter.join();
    }
}
