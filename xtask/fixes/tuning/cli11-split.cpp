// Counts the lines on standard input that pass the validator for IPv4 addresses.

#include <CLI/CLI.hpp>

#include <iostream>

int main() {
    std::ios::sync_with_stdio(false);
    long valid = 0;
    for (std::string line; std::getline(std::cin, line);) {
        valid += CLI::ValidIPV4(line).empty();
    }
    std::cout << valid << '\n';
}
