// Parses the JSON on standard input, with its comments.

#include <json/json.h>

#include <iostream>

int main() {
    Json::Value root;
    std::cin >> root;
    std::cout << root.size() << '\n';
}
