/* This file and namesakes_other.c each have a static function called run. The calls go main, run, enter, run. */
void enter(void);

static void run(void) /* outer run */
{
    for (volatile long i = 0; i < 60000000; i++);
    enter();
}

int main(void)
{
    run();
    return 0;
}
