// Exceptions through a function, and templates and overloads of one name.
#include <cstdio>
#include <stdexcept>
#include <string>

static volatile long sink;

[[gnu::noinline]] void check(int n) {
    if (n % 4 == 0) throw std::runtime_error("fourth");
}

namespace deep {
[[gnu::noinline]] void pass(int n, const std::string &name) {
    sink += name.size(); // before
    check(n); // may throw
    sink++; // after
}
}

[[gnu::noinline]] void guard(int n) {
    try {
        check(n); // guarded
    } catch (const std::exception &) {
        sink--; // handled
    }
    sink++; // either way
}

template <typename T> [[gnu::noinline]] void store(T value) {
    sink = value; // stored
}

[[gnu::noinline]] void show(int n) { sink += n; }
[[gnu::noinline]] void show(double n) { sink -= n; }

int main() {
    int caught = 0;
    for (int n = 0; n < 100; n++) {
        try {
            deep::pass(n, "name");
        } catch (const std::exception &) {
            caught++;
        }
        guard(n);
        store(n), store(n * 0.5), show(n), show(n * 0.5);
    }
    std::printf("caught %d\n", caught);
}
