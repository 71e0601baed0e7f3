// Splits the C source on standard input into tokens.

#include "simplecpp.h"

#include <iostream>

int main() {
    std::vector<std::string> files;
    const simplecpp::TokenList tokens(std::cin, files, "input.c");
    return tokens.empty() ? 1 : 0;
}
