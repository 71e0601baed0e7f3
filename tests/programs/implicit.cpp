// The compiler writes the copy constructor and the destructor of Row.
#include <string>
#include <vector>

struct Row {
    std::vector<std::string> cells;
    std::string name;
};

__attribute__((noinline)) size_t count_cells(Row row)
{
    return row.cells.size();
}

int main()
{
    Row row{std::vector<std::string>(100, std::string(50, 'x')), "first"};
    size_t cells = 0;
    for (int i = 0; i < 50000; i++)
        cells += count_cells(row); // slow
    return cells == 0;
}
