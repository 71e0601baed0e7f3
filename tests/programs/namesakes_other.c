/* See namesakes.c. */
void leaf(void)
{
    for (volatile long i = 0; i < 60000000; i++);
}

static void run(void) /* inner run */
{
    for (volatile long i = 0; i < 60000000; i++);
    leaf();
}

void enter(void)
{
    run();
}
