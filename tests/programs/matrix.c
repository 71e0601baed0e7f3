// Reads a matrix by rows, where 16 ints share a cache line, and then by columns, where none do.
enum { N = 1024 };

_Alignas(64) volatile int matrix[N][N];

int main(void)
{
    int sum = 0;
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++)
            sum += matrix[row][column]; // by rows
    for (int column = 0; column < N; column++)
        for (int row = 0; row < N; row++)
            sum += matrix[row][column]; // by columns
    return sum;
}
