// Work whose length the benchmark controls.
//
// The string that a line passes to `scaled` or `added` is the line's marker. GAINS_MARKER names the
// marker of the case that is running, and GAINS_CUT is the percentage to take off that line.

#include <stdlib.h>
#include <string.h>

// Uses the CPU for about `ms` milliseconds. As a macro, it leaves its samples on the line that uses
// it. Each multiplication waits for the last, so a sibling hardware thread barely slows the loop.
// The line number keeps the compiler from merging the loops of two lines.
#define WORK(ms)                                                                                   \
    for (unsigned long work_left = (unsigned long)((ms) * 800000.0), work_value = 3;               \
         work_left > 0; work_left--) {                                                             \
        work_value = work_value * work_value + 1;                                                  \
        __asm__ volatile("" : "+r"(work_value) : "i"(__LINE__));                                   \
    }

static inline int is_marked(const char *marker) {
    const char *marked = getenv("GAINS_MARKER");
    return marked && strcmp(marked, marker) == 0;
}

static inline double number_from_environment(const char *name) {
    const char *text = getenv(name);
    return text ? atof(text) : 0;
}

// Returns `ms`, less the cut if this is the marked line.
static inline double scaled(const char *marker, double ms) {
    return is_marked(marker) ? ms * (1 - number_from_environment("GAINS_CUT") / 100) : ms;
}

// Returns the delay for a line of a real program. Only the marked line has one.
static inline double added(const char *marker) {
    return is_marked(marker) ? scaled(marker, number_from_environment("GAINS_DELAY_MS")) : 0;
}
