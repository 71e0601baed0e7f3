// Loads numbers, has two threads sort them in turns under a lock, and then counts them.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <pthread.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define APART __attribute__((noinline))

static std::mutex turn;
static std::vector<std::vector<int>> batches;
static volatile long sink;

APART static void load()
{
    for (int batch = 0; batch < 24; batch++) {
        std::vector<int> numbers;
        for (int i = 0; i < 200000; i++)
            numbers.push_back(rand()); // fills
        batches.push_back(std::move(numbers));
        usleep(4000); // naps
    }
}

APART static void sort_half(int first, const char *name)
{
    pthread_setname_np(pthread_self(), name);
    for (size_t batch = first; batch < batches.size(); batch += 2) {
        turn.lock(); // waits
        std::vector<int> copy = batches[batch]; // copies
        std::sort(copy.begin(), copy.end()); // sorts
        turn.unlock(); // releases
        usleep(500);
    }
}

APART static void count()
{
    std::map<int, int> counts;
    for (int batch = 0; batch < 2; batch++) {
        for (int number : batches[batch])
            counts[number % 30000]++; // counts
    }
    sink = counts.size();
}

int main()
{
    load(); // loads
    std::thread left(sort_half, 0, "left"), right(sort_half, 1, "right");
    left.join();
    right.join();
    count();
    batches.clear();
    usleep(30000);
}
