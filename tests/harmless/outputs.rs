//! Earlier files, which no output may destroy.

use crate::sampling::plain;

#[test]
fn an_output_that_names_an_input_or_another_output_is_refused() {
    let sandbox = plain();
    sandbox.sh("lineheat --save s -- ./p 30; lineheat memtrace --trace t -- true; ln -s s link; echo 1 > data");
    sandbox.sh("sha1sum s t p data > sums");
    for (arguments, what) in [
        ("view s -o s", "the profile s"),
        ("export s --format folded -o link", "the profile s"),
        ("annotate link --json ./s", "the profile link"),
        ("annotate s --save s --no-sources", "the profile s"),
        ("diff s s --json s", "the profile s"),
        ("merge s --from 0.01 -o s", "the profile s"),
        ("cachesim t --misses t", "the trace t"),
        ("--json new --save $PWD/new -- ./p", "--json's file new"),
        ("--save p -- ./p", "the program ./p"),
        ("--json p -d ./p", "the binary ./p"),
        (
            "heap --json data -- cat data",
            "the command's argument data",
        ),
        ("times -f main --dot s --save s -- ./p", "--save's file s"),
        ("memtrace --trace t --misses t -- ./p", "--trace's file t"),
    ] {
        sandbox
            .run(&format!("lineheat {arguments}"))
            .refuses(2, &format!("would overwrite {what};"));
    }
    sandbox.sh("sha1sum -c sums");
    // These commands lose nothing, so they are allowed.
    sandbox.sh("lineheat merge s s -o s; lineheat annotate s --save s; lineheat --save s --json /dev/null -- echo s");
}

#[test]
fn an_output_that_turns_out_to_be_a_source_goes_beside_it() {
    let sandbox = plain();
    sandbox
        .sh("cp a.c kept; lineheat --save a.c -- ./p")
        .says("the output goes to a.c.lineheat");
    sandbox
        .sh("cmp a.c kept; lineheat report a.c.lineheat")
        .prints("a.c");
}

#[test]
fn a_trace_that_never_starts_leaves_the_earlier_one() {
    let sandbox = plain();
    sandbox.sh("lineheat memtrace --trace t --misses m.csv -- true; sha1sum t m.csv > sums");
    sandbox.sh(
        "echo '#!/no/such' > script; chmod +x script; cp t bad; printf xxxx | dd of=bad bs=1 seek=3000 conv=notrunc",
    );
    for arguments in [
        "memtrace --trace missing/t --misses m.csv -- true",
        "memtrace --trace t --misses m.csv -- ./script",
        "cachesim bad --misses m.csv",
    ] {
        assert_ne!(
            sandbox.run(&format!("lineheat {arguments}")).status,
            0,
            "{arguments}"
        );
        sandbox.sh("sha1sum -c sums");
    }
}

#[test]
fn a_replaced_output_keeps_its_mode_and_owner() {
    let sandbox = plain();
    let record = "lineheat memtrace --limit 400000 --save s --json j --trace t -o out -- ./p 1";
    sandbox.sh(&format!(
        "{record}; chmod 600 s j; chmod 640 t; chown 12:34 t; chmod 700 out/*; {record}"
    ));
    assert_eq!(
        sandbox.sh("stat -c '%a %u %g' s j t out/* | uniq").stdout,
        "600 0 0\n640 12 34\n700 0 0\n"
    );
}
