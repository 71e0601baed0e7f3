// Parses a JSON file again and again. Usage: parse FILE ROUNDS
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

int main(int, char **argv)
{
    std::stringstream text;
    text << std::ifstream(argv[1]).rdbuf();
    size_t entries = 0;
    for (int round = std::stoi(argv[2]); round > 0; round--)
        entries += nlohmann::json::parse(text.str()).size();
    return entries == 0;
}
