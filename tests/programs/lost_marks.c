// gcc -O2 leaves a line in each function with a statement mark that is passed too often or too seldom.
#define APART __attribute__((noipa))

volatile int sink;
struct value { int flags; double real; };

APART void work(int n) { sink += n; }
APART int produce(int n) { return sink + n; }

static inline int find(int n) {
    if (n % 3 == 0)
        return 0;
    return produce(n);
}

// Where the inlined code returns a constant, the test of its result is known.
APART void test_after_inlined_code(int n) {
    int found = find(n); // inlines a test
    if (found > 5) // after inlined code
        work(found);
}

// The second test is known to fail when the first did.
APART void known_test(int n) {
    int chosen = 0;
    if (n % 3 == 0) { // first test
        chosen = produce(n) | 1;
    }
    if (chosen & 4) { // known to fail
        work(chosen);
    }
}

static inline int load(struct value *value, int n) {
    value->real = produce(n); // loads
    if (__builtin_expect(value->real != -1, 0)) {
        value->flags = 1; // merged into the copy
        value->real = 0;
        return 1;
    }
    return 0;
}

// The caller's own store is merged with the equal one in `load`.
APART void merged_into_a_copy(struct value *value, int n) {
    if (n % 3 == 0) {
        load(value, n);
        return;
    }
    if (n % 3 == 1) {
        value->flags = 1;
        value->real = 0;
        return;
    }
    work(n);
}

static inline __attribute__((always_inline)) void choose(int n) {
    if (produce(n) % 2) {
        work(5); // merged with the caller
        work(6);
    }
}

// The copy in `loses_the_mark` jumps to the equal calls of its caller.
APART void keeps_the_mark(int n) {
    choose(n);
}

APART void loses_the_mark(int n) {
    if (n % 3 != 0) {
        work(5);
        work(6);
    } else {
        choose(n);
    }
}

static inline void release(int *held) {
    if (held) // opening test
        work(*held);
}

// On one path the argument is null, and nothing is left of the copy.
APART void knows_the_argument(int *held, int n) {
    if (n % 3 == 0) {
        work(n); // before the assignment
        held = 0;
    }
    release(held); // call of the test
}

int main(void) {
    struct value value;
    for (int n = 0; n < 30; n++) {
        test_after_inlined_code(n);
        known_test(n);
        merged_into_a_copy(&value, n);
        sink = 0;
        keeps_the_mark(n);
        sink = 0;
        loses_the_mark(n);
        knows_the_argument(&value.flags, n);
    }
}
