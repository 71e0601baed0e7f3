// Two threads take known ways through one function. The argument is the calls for each.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static long rounds;

__attribute__((noinline)) long classify(long n) { // entry
    long score = 0; // start
    if (n % 3 == 0) // third?
        score += 5; // third!
    else
        score -= 1; // not third
    for (int i = 0; i < 4; i++) // loop
        score += i; // body
    return score; // result
} // exit

static long twice(long n) {
    return 2 * n;
}

__attribute__((noinline)) long tangle(long n) {
    long sum = 0;
    for (int i = 0; i < n % 5; i++) sum += i;
    switch (n % 7) {
    case 0:
        sum += 3;
    case 1:
        sum ^= 9;
        break;
    case 2:
        return sum;
    case 3:
        sum = twice(sum) + twice(n);
        break;
    case 4:
    case 5:
        if (n % 2 && n % 3)
            goto done;
        break;
    default:
        sum--;
    }
    for (int i = 0; i < 3; i++) {
        int j = 0;
        while (j < i) {
            j++;
            if (j == n % 4)
                continue;
            if (n % 11 == 0)
                break;
            sum += j > 1 ? j : n;
        }
    }
    do {
        sum /= 2;
    } while (sum > 4);
done:
    return sum;
}

static void *work(void *total) {
    for (long n = 0; n < rounds; n++)
        *(long *)total += classify(n) + tangle(n);
    return NULL;
}

int main(int argc, char **argv) {
    rounds = argc > 1 ? atol(argv[1]) : 3000;
    pthread_t threads[2];
    long totals[2] = {0, 0};
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, &totals[i]);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    printf("total %ld\n", totals[0] + totals[1]);
}
