// A JSON document is copied for every call.
#include <cstdio>
#include <nlohmann/json.hpp>

using nlohmann::json;

static int price_of(json catalogue, int item) {
    return catalogue["items"][item]["price"];
}

int main() {
    json catalogue;
    for (int i = 0; i < 1000; i++)
        catalogue["items"].push_back({{"name", "item " + std::to_string(i)}, {"price", i % 50}});
    long total = 0;
    for (int i = 0; i < 2000; i++)
        total += price_of(catalogue, i % 1000); // slow
    std::printf("%ld\n", total);
}
