//! Functions get their own names, and a doubtful name gets a warning.

use crate::support::{Json, Sandbox, is_in_file, is_on_line};
use std::collections::BTreeSet;

fn names(json: &Json) -> BTreeSet<&str> {
    json.rows()
        .filter_map(|row| row["function"].as_str())
        .collect()
}

#[test]
fn a_label_names_its_routine_but_not_a_place_in_a_function() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(r#"cat > p.c <<'END'
        #ifdef __x86_64__
        #define LOOP(label) label ": dec %rdi; jnz " label "; ret\n"
        #else
        #define LOOP(label) label ": subs x0, x0, 1; b.ne " label "; ret\n"
        #endif
        asm(".text; .globl bare; bare: nop;" LOOP("bare.again")
            ".globl typed; .type typed, %function; typed: nop;" LOOP("inner") ".size typed, . - typed\n"
            ".globl last; last: ret\n .Lhidden: .cfi_startproc;" LOOP(".Lagain") ".cfi_endproc\n"
            ".data; .p2align 3; .globl hidden; hidden: .quad .Lhidden; .text");
        void bare(long), typed(long);
        extern void (*hidden)(long);
        int main(void) { bare(300000000), typed(300000000), hidden(300000000); }
END
        gcc -O2 p.c -o p"#);
    let json = sandbox.profile("lineheat $JSON -- ./p");
    for name in ["bare", "typed", "p+0x"] {
        json.has_share(
            |row| row["function"].as_str().unwrap().starts_with(name),
            10..=70,
        );
    }
    assert!(
        ["bare.again", "inner", "last"]
            .iter()
            .all(|name| !names(&json).contains(name)),
        "{json}"
    );
}

#[test]
fn folded_functions_are_reported_by_every_reader() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("for name in never hot; do
             echo \"extern volatile long sink; void $name(long n) { while (n--) sink = sink * 31 + n; }\" > $name.c
         done
         echo 'volatile long sink; void hot(long), never(long); int main(int c, char **v) { (c > 5 ? never : hot)(1e8); }' > m.c
         build() { clang-19 -g -O2 -ffunction-sections never.c hot.c m.c -fuse-ld=lld-19 \"$@\"; }
         build -Wl,--icf=all -o folded; build -o apart");
    for script in ["lineheat --save saved -- ./folded", "lineheat report saved"] {
        let outcome = sandbox.sh(script);
        let messages = outcome.stderr.lines();
        let warnings: Vec<&str> = messages
            .filter(|line| line.contains("share their code"))
            .collect();
        assert!(
            matches!(warnings[..], [one] if one.contains("hot") && one.contains("never")),
            "{outcome}"
        );
    }
    sandbox.sh("lineheat -- ./apart").never_says("warning");
}

#[test]
fn closures_instances_and_async_functions_have_names_of_their_own() {
    for (flags, expected) in [
        (
            "",
            [
                "p::main::{closure#0}",
                "p::main::{closure#1}",
                "p::spin<u32>",
                "p::spin<u64>",
                "p::wait",
            ],
        ),
        (
            "-Csymbol-mangling-version=v0",
            [
                "p::main::{closure#0}",
                "p::main::{closure#1}",
                "p::spin::<u32>",
                "p::spin::<u64>",
                "p::wait",
            ],
        ),
    ] {
        let sandbox = Sandbox::with(&[]);
        sandbox.sh(&format!(
            "cat > p.rs <<'END'
             use std::{{future::Future, hint::black_box as keep, task::{{Context, Waker}}}};
             macro_rules! work {{ ($step:expr) => {{ for _ in 0..100_000_000 {{ keep($step); }} }} }}
             #[inline(never)] fn spin<T: Copy>(step: T) {{ work!(step) }}
             async fn wait() {{ work!(5) }}
             fn main() {{
                 for run in keep([&(|| work!(1)) as &dyn Fn(), &|| work!(2)]) {{ run() }}
                 let _ = (spin(3u32), spin(4u64), std::pin::pin!(wait()).poll(&mut Context::from_waker(Waker::noop())));
             }}\nEND
             rustc --edition 2021 -O -g {flags} p.rs"
        ));
        let json = sandbox.profile("lineheat $JSON --focus . -- ./p");
        assert!(names(&json).is_superset(&expected.into()), "{json}");
    }
}

#[test]
fn a_fortran_procedure_has_its_module() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("printf '%s\\n' 'module grid' contains 'subroutine relax(s)' 'integer(8), volatile :: s' 'do i = 1, 100000000' \\
             's = s + i' 'end do' 'end subroutine' 'end module' 'use grid' 'integer(8) :: s = 0' 'call relax(s)' end > p.f90
         gfortran -g p.f90 -o p; gfortran p.f90 -o bare");
    for program in ["p", "bare"] {
        let json = sandbox.profile(&format!("lineheat $JSON -- ./{program}"));
        json.has_share_in("function", "grid::relax", 80..=100);
    }
}

#[test]
fn stripped_go_has_the_lines_of_the_build_with_debuginfo() {
    let sandbox = Sandbox::built(
        "spin.go",
        "export GOCACHE=$PWD/.cache; go build -o whole spin.go
         go build -ldflags='-s -w' -o bare spin.go; go build -ldflags='-s -w' -buildmode=pie -o moving spin.go",
    );
    let whole = sandbox.profile("lineheat $JSON -- ./whole");
    let in_source = whole.rows().filter(|row| is_in_file(row, "spin.go"));
    let lines: BTreeSet<u64> = in_source.filter_map(|row| row["line"].as_u64()).collect();
    for program in ["bare", "moving"] {
        let json = sandbox.profile(&format!("lineheat $JSON -- ./{program}"));
        json.has_share(
            |row| lines.iter().any(|&line| is_on_line(row, "spin.go", line)),
            80..=100,
        );
        json.has_share_in("function", "main.step", 80..=100);
    }
}

#[test]
fn split_entries_are_found_in_the_debug_file_itself() {
    for pack in ["llvm-dwp-19 -e p -o pack; rm a.dwo", "mv a.dwo pack"] {
        let sandbox = Sandbox::built("a.c", &format!(
            "gcc -g -gdwarf-4 -O2 -gsplit-dwarf -c a.c; gcc a.o -o p; {pack}; objcopy --only-keep-debug p p.debug
             for name in $(readelf -SW pack | grep -oE '\\.debug_[a-z_]+(\\.dwo)?'); do
                 llvm-objcopy-19 --dump-section $name=part pack /dev/null; llvm-objcopy-19 --add-section $name=part p.debug
             done
             rm pack; objcopy -S --add-gnu-debuglink=p.debug p"
        ));
        super::assert_baseline(&sandbox, &sandbox.profile("lineheat $JSON -- ./p"));
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn an_instruction_names_its_data() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("echo 'volatile long table[4]; int main(void) { for (long i = 0; i < 1e8; i++) table[2] += i; }' > p.c
         gcc -g -O2 p.c -o p; lineheat --save saved -- ./p");
    let listing = sandbox.sh("lineheat annotate saved -p --asm").stdout;
    assert!(
        listing
            .lines()
            .any(|line| line.contains("(%rip)") && line.ends_with("<table+0x10>")),
        "{listing}"
    );
}
