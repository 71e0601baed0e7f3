// Spends its time in the STL, inlined into one line.
#include <ctime>
#include <numeric>
#include <vector>

namespace geometry {
template <typename T> __attribute__((noinline)) T dot(const std::vector<T> &a)
{
    return std::inner_product(a.begin(), a.end(), a.begin(), T()); // calling line
}
}

int main()
{
    std::vector<double> numbers(100000, 1.5);
    volatile double result = 0;
    while (std::clock() < CLOCKS_PER_SEC / 4)
        numbers[0] = result = geometry::dot(numbers) / 1e9;
}
