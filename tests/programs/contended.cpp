// Four threads do all their work under one mutex.
#include <cmath>
#include <cstdio>
#include <mutex>
#include <thread>
#include <vector>

static std::mutex mutex;
static double sum;

static void work(int first) {
    for (int job = first; job < first + 200; job++) {
        mutex.lock(); // waits
        for (int i = 0; i < 50000; i++) sum += std::sin(job + i); // slow
        mutex.unlock(); // releases
    }
}

int main() {
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++) threads.emplace_back(work, i * 200);
    for (auto &thread : threads) thread.join();
    std::printf("%.1f\n", sum);
}
