//! Recordings beside processes that compete with the target.

use crate::{
    sampling::{phases, plain},
    support::{Running, alone},
};

#[test]
fn a_wait_for_a_cpu_is_not_blamed_on_its_line() {
    let sandbox = plain();
    let _alone = alone();
    let start_rival = || {
        sandbox
            .start("taskset -c 0 ./p 1000000")
            .once_it_prints("running")
    };
    let _rivals: [Running; 4] = std::array::from_fn(|_| start_rival());
    sandbox
        .sh("lineheat record -- taskset -c 0 ./p 200")
        .says("Other programs made it wait for a CPU")
        .never_says("the first entry mostly waited for a CPU");
}

#[test]
fn a_busy_neighbour_neither_adds_to_the_losses_nor_crowds_out_the_target() {
    let sandbox = phases();
    let _alone = alone();
    let _neighbour = sandbox.start("./phases switches").once_it_prints("running");
    let json = sandbox.profile("lineheat $JSON -g -e context-switches -- ./phases naps");
    // The target sleeps 200 times.
    assert!((200..1000).contains(&json.total()), "{json}");
    assert_eq!(json.unattributed("lost"), 0, "{json}");
}
