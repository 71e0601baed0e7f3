/* Daemonises, works for 0.3 s and leaks a megabyte. With an argument, it then idles until the file `stop` exists. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void *volatile kept;
volatile long sum;

int main(int argc, char **argv)
{
    if (daemon(1, 0))
        return 1;
    while (clock() < 300000)
        for (int i = 0; i < 1000000; i++) sum += i; // works
    for (int i = 0; i < 1000; i++)
        kept = malloc(1000); // leaks
    if (argc == 1)
        return 0;
    FILE *file = fopen("pid", "w");
    fprintf(file, "%d", getpid());
    fclose(file);
    for (int looks = 0; looks < 600 && access("stop", F_OK); looks++)
        usleep(200000); // idles
    fclose(fopen("stopped", "w"));
}
