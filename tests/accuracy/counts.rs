//! Sample counts, against the kernel's accounting and against programs whose costs are known.

use crate::{
    sampling::{phases, tricks},
    support::{AS_USER, Json, alone, number},
};

/// A busy host steals time that the timer sees and `getrusage` does not.
const MARGIN: f64 = 0.2;
const SAMPLES_PER_MILLISECOND: f64 = 0.999;

/// Returns the number that follows `label` on standard output.
fn number_after(json: &Json, label: &str) -> u64 {
    let Some((_, rest)) = json.outcome.stdout.split_once(label) else {
        panic!("no {label:?} in {json}");
    };
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn samples_agree_with_cpu_time() {
    let sandbox = tricks();
    let _alone = alone();
    for (lineheat, workload) in [
        ("lineheat", "long"),
        ("lineheat", "threads"),
        ("lineheat", "processes"),
        // A full map in the kernel must lose no sample.
        ("lineheat --map-entries 1", "long"),
        (&format!("{AS_USER} lineheat"), "long"),
    ] {
        let json = sandbox.profile(&format!(
            "rm -rf profile-*; {lineheat} $JSON -- ./tricks {workload}"
        ));
        let cpu_milliseconds = number_after(&json, "\ncpu ") as f64;
        let ratio = json.total() as f64 / (cpu_milliseconds * SAMPLES_PER_MILLISECOND);
        assert!((ratio - 1.0).abs() < MARGIN, "a ratio of {ratio}: {json}");
        assert!(json.unattributed("unknown") * 100 < json.total(), "{json}");
    }
}

/// The kernel adjusts such an event's period from the wall time between its samples.
#[test]
fn a_sample_taken_by_frequency_weighs_its_period() {
    let sandbox = phases();
    let _alone = alone();
    for lineheat in ["lineheat", "lineheat -g", &format!("{AS_USER} lineheat")] {
        let json = sandbox.profile(&format!(
            "{lineheat} $JSON -p -w0 -e 'page-faults.hz(999)' -- ./phases faults"
        ));
        json.has_share_on(
            "phases.c",
            sandbox.line_of("phases.c", "many faults"),
            85..=100,
        );
        let metric = &json.value["metrics"][0];
        assert_eq!(metric["unit"], "events", "{json}");
        // The program takes about 260,000 faults.
        assert!((130_000..520_000).contains(&json.total()), "{json}");

        // The listing's margin counts samples and not their weights, as it does for any other event.
        let listing = json
            .outcome
            .stdout
            .lines()
            .skip_while(|line| !line.starts_with("==>"));
        let in_margin: u64 = listing
            .filter_map(|line| line.get(..7)?.parse::<u64>().ok())
            .sum();
        assert_eq!(number_after(&json, "Counted "), in_margin, "{json}");
        assert_eq!(
            number_after(&json, "profile records of "),
            in_margin,
            "{json}"
        );
        let samples = number(&metric["samples"]);
        assert!(
            (in_margin..=in_margin + in_margin / 10).contains(&samples),
            "{json}"
        );
    }
}
