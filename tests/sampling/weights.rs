//! What one sample stands for, and whose it is.

use super::phases;
use crate::support::{AS_USER, assert_share};

#[test]
fn a_sample_taken_by_frequency_weighs_its_period() {
    let sandbox = phases();
    for lineheat in ["lineheat", "lineheat -g", &format!("{AS_USER} lineheat")] {
        let json = sandbox.profile(&format!(
            "{lineheat} $JSON -p -w0 -e 'page-faults.hz(999)' -- ./phases faults"
        ));
        assert_share(
            &json,
            json.share_on("phases.c", sandbox.line_of("phases.c", "many faults")),
            85..=100,
        );
        let metric = &json.value["metrics"][0];
        assert!(
            metric["unit"] == "events" && (130_000..520_000).contains(&json.total()),
            "{json}"
        );

        // The margin is in hits, and adds up as it does for any other event.
        let number_after = |text: &str| -> u64 {
            json.outcome
                .stdout
                .split(text)
                .nth(1)
                .unwrap()
                .split(' ')
                .next()
                .unwrap()
                .parse()
                .unwrap()
        };
        let margins = json
            .outcome
            .stdout
            .lines()
            .skip_while(|line| !line.starts_with("==>"));
        let hits: u64 = margins
            .filter_map(|line| line.get(..7)?.parse::<u64>().ok())
            .sum();
        assert_eq!(
            [
                number_after("Counted "),
                number_after("profile records of ")
            ],
            [hits; 2],
            "{json}"
        );
        assert!(
            (hits..hits + hits / 10).contains(&metric["samples"].as_u64().unwrap()),
            "{json}"
        );
    }
}

#[test]
fn a_busy_neighbour_neither_adds_to_the_losses_nor_crowds_out_the_target() {
    let sandbox = phases();
    let _neighbour = sandbox.start("./phases switches").once_it_prints("running");
    let json = sandbox.profile("lineheat $JSON -g -e context-switches -- ./phases naps");
    assert!(
        (200..1000).contains(&json.total()) && json.unattributed("lost") == 0,
        "{json}"
    );
}
