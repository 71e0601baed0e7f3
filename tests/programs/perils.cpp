// What return probes and preloaded libraries can get wrong. The argument names a way.
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <execinfo.h>
#include <new>
#include <pthread.h>
#include <string>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static void *volatile block, *volatile other;
static volatile std::size_t too_much = SIZE_MAX / 4;
static volatile int ticks;

static void tick(int) {
    if (ticks < 300) {
        free(other = malloc(200)); // in the handler
        ticks = ticks + 1;
    }
}

// The handler interrupts malloc, on its own stack or on the thread's.
static void interrupted(int flags) {
    static char room[1 << 16];
    free(other = malloc(200));
    free(block = malloc(16));
    stack_t stack = {room, 0, sizeof room};
    struct sigaction action = {};
    action.sa_handler = tick;
    action.sa_flags = flags;
    itimerval often = {{0, 500}, {0, 500}};
    sigaltstack(&stack, nullptr);
    sigaction(SIGALRM, &action, nullptr);
    setitimer(ITIMER_REAL, &often, nullptr);
    long rounds = 0;
    for (; ticks < 300; rounds++)
        free(block = malloc(16)); // interrupted
    std::string text = "rounds " + std::to_string(rounds) + "\n";
    _exit(write(1, text.data(), text.size()) < 0);
}

static ucontext_t outside, inside;

// Each coroutine is left in the middle of its `new`.
static void yield_in_handler() {
    std::set_new_handler(nullptr);
    swapcontext(&inside, &outside);
}

static void coroutine() {
    std::set_new_handler(yield_in_handler);
    try {
        block = new char[too_much];
    } catch (const std::bad_alloc &) {
        block = malloc(77); // in the coroutine
    }
}

static void switched() {
    static char room[1 << 16];
    getcontext(&inside);
    inside.uc_stack = {room, 0, sizeof room};
    inside.uc_link = &outside;
    makecontext(&inside, coroutine, 0);
    swapcontext(&outside, &inside);
    block = malloc(55); // beside the coroutine
    swapcontext(&outside, &inside);
}

// What lies above a coroutine's stack goes away between two of its allocations.
static void recycled() {
    const std::size_t size = 1 << 16;
    char *room = static_cast<char *>(mmap(nullptr, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (int round = 0; round < 2; round++) {
        getcontext(&inside);
        inside.uc_stack = {room, 0, size};
        inside.uc_link = &outside;
        makecontext(&inside, +[] { other = block = malloc(9); }, 0); // below the neighbour
        swapcontext(&outside, &inside);
        mprotect(room + size, size, PROT_NONE);
    }
}

static jmp_buf way_out;

// The program's own unwinder must get through the allocator, and a `longjmp` out of it.
[[gnu::noinline]] static void traced() {
    static void *const caller = __builtin_return_address(0);
    std::set_new_handler([] {
        void *frames[64];
        for (int count = backtrace(frames, 64); count > 0; count--)
            if (frames[count - 1] == caller)
                longjmp(way_out, 1);
        _exit(1);
    });
    if (!setjmp(way_out))
        block = new char[too_much];
    block = strdup(getenv("PWD") ? "after" : "other"); // after the jump
}

static void forked() {
    for (int worker = 0; worker < 16; worker++)
        if (!fork()) {
            for (int i = 0; i < 100; i++)
                block = malloc(1000); // in a worker
            _exit(0);
        }
    while (wait(nullptr) > 0) {}
}

static pthread_barrier_t barrier;

static void *work(void *) {
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 200; i++) {
        void *volatile own = malloc(64); // in a thread
        free(own);
    }
    return nullptr;
}

static void crowded() {
    pthread_t threads[500];
    pthread_barrier_init(&barrier, nullptr, 500);
    for (pthread_t &thread : threads)
        pthread_create(&thread, nullptr, work, nullptr);
    for (pthread_t thread : threads)
        pthread_join(thread, nullptr);
}

static void mapped() {
    const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    block = mmap(nullptr, 3 << 20, PROT_READ | PROT_WRITE, anonymous, -1, 0); // mapped
    block = mmap(nullptr, 1 << 30, PROT_NONE, anonymous, -1, 0);
    block = mmap(nullptr, too_much, PROT_READ, anonymous, -1, 0);
    block = malloc(50 << 20);
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *) { return block = malloc(1); }, nullptr);
    pthread_join(thread, nullptr);
}

// Both libraries come to lie at one address.
static void reloaded() {
    for (int round = 0; round < 6; round++) {
        void *library = dlopen(round % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
        block = reinterpret_cast<void *(*)()>(dlsym(library, "get"))(); // calls the library
        dlclose(library);
    }
}

// One line keeps all it gets, and another a constant amount.
static void growing() {
    static void *volatile cache[50];
    for (int round = 0; access("stop", F_OK) != 0; round++) {
        free(cache[round % 50]);
        cache[round % 50] = malloc(5000); // cached
        block = malloc(300); // kept
        if (round == 50 && write(1, "ready\n", 6) != 6)
            abort();
        usleep(1000);
    }
}

static void phases() {
    block = malloc(900000); // early
    usleep(500000);
    free(block);
    usleep(1500000);
    other = malloc(4000); // late
    block = malloc(20000); // brief
    usleep(300000);
    free(block);
}

int main(int, char **argv) {
    const std::string way = argv[1];
    if (way == "signals" || way == "altstack")
        interrupted(way == "altstack" ? SA_ONSTACK : 0);
    const struct { const char *name; void (*run)(); } ways[] = {
        {"switched", switched}, {"traced", traced},     {"forked", forked},   {"crowded", crowded},
        {"mapped", mapped},     {"reloaded", reloaded}, {"growing", growing}, {"phases", phases},
        {"recycled", recycled},
    };
    for (const auto &[name, run] : ways)
        if (way == name)
            run(); // chosen
}
