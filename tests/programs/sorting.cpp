// Most of the time is in one call of std::sort.
#include <algorithm>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

static std::vector<std::string> make_names(int count) {
    std::mt19937 random(7);
    std::vector<std::string> names;
    for (int i = 0; i < count; i++)
        names.push_back("user-" + std::to_string(random()));
    return names;
}

int main() {
    auto names = make_names(100000);
    for (int round = 0; round < 20; round++) {
        std::shuffle(names.begin(), names.end(), std::minstd_rand(round));
        std::sort(names.begin(), names.end()); // slow
    }
    auto last = std::unique(names.begin(), names.end());
    std::printf("%zu names\n", size_t(last - names.begin()));
}
