/* Counts primes in two ways. lineheat shows which lines pay for it. */
#include <stdbool.h>
#include <stdio.h>

enum { LIMIT = 6000000 };

static bool is_prime(unsigned number)
{
    for (unsigned divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return false;
    return true;
}

static unsigned count_by_division(void)
{
    unsigned count = 0;
    for (unsigned number = 2; number < LIMIT; number++)
        count += is_prime(number);
    return count;
}

static unsigned count_by_sieve(void)
{
    static bool is_composite[LIMIT];
    unsigned count = 0;
    for (unsigned number = 2; number < LIMIT; number++) {
        if (is_composite[number])
            continue;
        count++;
        for (unsigned multiple = 2 * number; multiple < LIMIT; multiple += number)
            is_composite[multiple] = true;
    }
    return count;
}

int main(void)
{
    printf("%u primes by division\n", count_by_division());
    printf("%u primes by sieve\n", count_by_sieve());
    return 0;
}
