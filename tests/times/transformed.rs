//! The function that the user means, where the compiler made something else of it.

use super::{Timed, built};

#[test]
fn an_async_function_is_its_body() {
    let source = "use std::{hint::black_box as keep, pin::Pin, task::{Context, Poll, Waker}};
        #[inline(never)]
        async fn serve(
            rounds: u32,
        ) {
            for _ in 0..keep(rounds) {
                let mut is_ready = true;
                std::future::poll_fn(|_| { is_ready ^= true; if is_ready { Poll::Ready(()) } else { Poll::Pending } }).await;
                std::thread::yield_now(); // after the wait
            }
        }
        fn main() {
            let mut future: Pin<Box<dyn Future<Output = ()>>> = keep(Box::pin(serve(7)));
            while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
        }";
    for flags in ["-O", "-Csymbol-mangling-version=v0"] {
        let sandbox = built(
            "p.rs",
            source,
            &format!("rustc --edition 2024 -g {flags} p.rs"),
        );
        let timed = Timed::run(&sandbox, "p.rs", "-f serve -- ./p");
        timed
            .has(1, &[("after the wait", 7)])
            .json
            .outcome
            .says("serve was called 1 time.");
    }
}

#[test]
fn a_coroutine_is_its_body() {
    let source = "#include <coroutine>
        struct Task {
            struct promise_type {
                Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
                std::suspend_always initial_suspend() { return {}; }
                std::suspend_always final_suspend() noexcept { return {}; }
                std::suspend_always yield_value(int) { return {}; }
                void return_void() {}
                void unhandled_exception() {}
            };
            std::coroutine_handle<> handle;
        };
        volatile long sink;
        __attribute__((noinline)) Task produce() {
            for (int round = 0; round < 90; round++) {
                sink = round; // works
                co_yield round;
            }
        }
        int main() { auto task = produce(); while (!task.handle.done()) task.handle.resume(); task.handle.destroy(); }";
    for compiler in ["g++ -O2", "g++ -O0", "clang++-19 -O2"] {
        let sandbox = built(
            "p.cpp",
            source,
            &format!("{compiler} -std=c++20 -g p.cpp -o p"),
        );
        let timed = Timed::run(&sandbox, "p.cpp", "-f produce@p.cpp -- ./p");
        assert_eq!(
            timed.counts().get(&timed.line("works")),
            Some(&90),
            "{compiler}: {}",
            timed.json
        );
    }
}

#[test]
fn a_function_includes_its_parallel_regions() {
    let source = "#include <sched.h>
        __attribute__((noipa)) void spread(int rounds) {
            sched_yield(); // alone
            #pragma omp parallel for num_threads(3)
            for (int i = 0; i < rounds; i++)
                sched_yield(); // together
        }
        int main(void) { spread(30), spread(30); }";
    for compiler in ["gcc", "g++"] {
        let sandbox = built(
            "p.c",
            source,
            &format!("{compiler} -g -O1 -fopenmp p.c -o p"),
        );
        Timed::run(&sandbox, "p.c", "-f spread -- ./p").has(2, &[("alone", 2), ("together", 60)]);
    }
}

#[test]
fn an_alias_or_ifunc_leads_to_its_code() {
    let source = r#"volatile long sink;
        static void plain(int i) {
            sink += i; // plainly
        }
        static void wide(int i) { sink -= i; }
        static void (*pick(void))(int) { return sink ? wide : plain; }
        void picked(int) __attribute__((ifunc("pick")));
        void other_name(int) __attribute__((alias("plain")));
        int main(void) { for (int i = 0; i < 10; i++) other_name(i), picked(i); }"#;
    let sandbox = built("p.c", source, "gcc -g -O0 p.c -o p");
    let timed = Timed::run(&sandbox, "p.c", "-f other_name -- ./p");
    timed
        .has(20, &[("plainly", 20)])
        .json
        .outcome
        .says("other_name runs the code of plain");
    sandbox
        .run("lineheat probes p other_name")
        .refuses(1, "it runs that of plain");
    sandbox
        .run("lineheat times -f picked -- ./p")
        .refuses(1, "pass one of plain@p.c:2, wide@p.c:5");
}
