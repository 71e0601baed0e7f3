//! Files that the target builds, rewrites, deletes and unmounts while it is recorded.

use crate::{
    sampling::{assert_baseline, plain},
    support::Sandbox,
};

/// Makes a sandbox with `load`, which calls into each library that it is given, and the libraries `1.so` to `COUNT.so`.
fn libraries(count: u32) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(&format!(
        r#"echo 'volatile long s; void f(void) {{ for (long i = 0; i < 5000000; i++) s += i; }}' > spin.c
         echo '#include <dlfcn.h>
         int main(int c, char **v) {{ while (*++v) ((void (*)(void))dlsym(dlopen(*v, RTLD_NOW), "f"))(); }}' > load.c
         gcc -g load.c -o load; gcc -g -O1 -fPIC -c spin.c
         for i in $(seq {count}); do gcc -shared spin.o -Wl,--build-id=0x$(printf %040d $i) -o $i.so; done"#
    ));
    sandbox
}

#[test]
fn deleted_programs_take_no_space_and_keep_nothing_mounted() {
    let sandbox = Sandbox::built(
        "a.c",
        "gcc -g -O2 -static a.c -o p; cp p large; truncate -s 40M large; mkdir small",
    );
    // A large file is released only some seconds after its last use.
    for (size, program, rounds) in [("8m", "p", 40), ("50m", "large", 1)] {
        let script = format!(
            "mount -t tmpfs -o size={size} tmpfs small
             for i in $(seq {rounds}); do cp {program} small/$i; small/$i $((10 + 200 / {rounds})); [ $i = 1 ] || rm small/$i; done
             for poll in $(seq 100); do umount small && exit; sleep 0.2; done; exit 1"
        );
        sandbox.write("runner.sh", script);
        let json = sandbox.profile("unshare -m lineheat $JSON -- bash -e runner.sh");
        json.has_share_on("a.c", sandbox.line_of("a.c", "hot line"), 40..=100);
    }
}

#[test]
fn copies_of_deleted_programs_are_released_and_their_lines_kept() {
    let sandbox = plain();
    sandbox.sh(
        "for i in $(seq 12); do gcc -g -O2 a.c -Wl,--build-id=0x$(printf %040d $i) -o $i; truncate -s 30M $i; done",
    );
    let maps = "grep -c /dev/zero /proc/$PPID/maps";
    sandbox.write("runner.sh", format!(
            "for i in $(seq 12); do cp $i t; ./t 60; rm t; done
             for poll in $(seq 300); do [ $({maps}) -le 5 ] && ! grep /t.*deleted /proc/$PPID/maps && exit; sleep 0.2; done; exit 1"
        ));
    let json = sandbox.profile("lineheat $JSON -g -- bash runner.sh");
    let hot = json.rows().filter(|row| {
        row["line"] == sandbox.line_of("a.c", "hot line") && row["function"] == "step"
    });
    assert_eq!(hot.count(), 12, "{json}");
}

#[test]
fn more_libraries_than_descriptors() {
    let json = libraries(100).profile("ulimit -n 70; lineheat $JSON -- ./load ./*.so");
    json.has_share_on("spin.c", 1, 80..=100);
}

#[test]
fn a_library_that_is_rewritten_in_place_keeps_its_lines() {
    let script =
        "for i in $(seq 60); do cat $i.so > live.so; ./load ./live.so ./live.so; : > live.so; done";
    let json = libraries(60).profile(&format!("lineheat $JSON -g -c '{script}'"));
    json.has_share_on("spin.c", 1, 40..=100);
}

#[test]
fn a_program_that_is_replaced_after_its_run_keeps_its_lines() {
    let sandbox = plain();
    assert_baseline(
        &sandbox,
        &sandbox.profile("lineheat $JSON -c 'cp p t; ./t; cp /bin/true t; ./t'"),
    );
}
