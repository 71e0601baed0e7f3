use super::*;
use crate::event::*;
use crate::profile::{
    Accuracy, Count, Ending, Id, Key, Label, LabelValue, LabelsId, Metric, Miss, ModuleId, Place,
    StackId, ThreadId, Truncation,
    example::{Example, peak, ticks},
};
use proptest::prelude::*;

/// Returns a profile that has something in every table.
fn rich() -> Profile {
    let misses = Metric {
        name: "misses".to_owned(),
        accuracy: Accuracy::Weighted {
            samples: 2,
            events: 90,
        },
        ..ticks()
    };
    let mut example = Example::of(&[ticks(), peak(), misses])
        .with(|run| {
            run.ending = Some(Ending::Killed(11));
            run.warnings = vec!["throttled".to_owned()];
        })
        .add("f@/a.c:1 g@/a.c:2 < main@/b.c:3", &[1, 2, 30])
        .at(70)
        .add("kernel", &[4, 0, 60]);
    let stack = example.stack("main@/b.c:9");
    let builder = &mut example.builder;
    let values = [
        LabelValue::Text("read".to_owned()),
        LabelValue::Number(-3),
        LabelValue::Stack(stack),
    ];
    let labels = Some(
        builder.labels(
            values
                .map(|value| Label {
                    name: "why".to_owned(),
                    value,
                })
                .into(),
        ),
    );
    builder.add(
        Key {
            labels,
            truncation: Some(Truncation::Unwind),
            ..Key::at(stack, ThreadId::new(0))
        },
        0,
        Count::of(5),
    );
    builder.add_live(Key::at(stack, ThreadId::new(0)), 0, -8);
    builder.run().older_frees = Some(3);
    let location = builder.location_of_frames(ModuleId::new(0), vec![Default::default()]);
    builder.profile.locations[location].miss = Some(Miss::UnreadableBinary);
    for file in builder.profile.files.iter_mut() {
        file.text = Some(b"caf\xe9\n".into());
    }
    builder.run().event_log = Some(log_with_every_kind(stack, labels));
    example.finish()
}

fn log_with_every_kind(stack: StackId, labels: Option<LabelsId>) -> EventLog {
    let actor = Actor { pid: 1, tid: 2 };
    let call_stack = CallStack {
        place: Place::Stack(stack),
        truncation: Some(Truncation::CopySize),
    };
    let path_end = NodeId::new(3);
    let link = Some(PathLink {
        node: NodeId::MAX,
        previous: path_end,
    });
    let sample = Sample {
        labels,
        ..Sample::new(2, call_stack, 45)
    };
    let tick = Tick {
        nanoseconds: 1000,
        in_kernel: true,
        reason: labels,
        link,
    };
    let kinds = [
        EventKind::Started { creator: actor },
        EventKind::Counts(sample),
        EventKind::Sample(Sample {
            tick: Some(tick),
            ..sample
        }),
        EventKind::Wait(Wait {
            kernel_stack: Some(stack),
            reason: labels,
            waker: Some(Waker {
                actor,
                stack: Some(stack),
            }),
            on_path: OffCpuTime::runqueue(7),
            link,
            ..Wait::measured(call_stack, OffCpuTime::blocked(9))
        }),
        EventKind::Exiting(Exit {
            is_command: true,
            ends_process: false,
            path_end,
        }),
        EventKind::Ended {
            on_cpu: 5,
            path_end,
        },
        EventKind::LostSamples {
            column: 0,
            count: 6,
        },
        EventKind::LostRunningTime(8),
    ];
    let event = |(time, kind)| Event {
        time,
        actor,
        thread: Some(ThreadId::new(0)),
        kind,
    };
    EventLog {
        thinned_to: Some(3),
        events: (1..).zip(kinds).map(event).collect(),
        step: Some(20),
        truncated_at: Some(9),
    }
}

fn body() -> Vec<u8> {
    rmp_serde::to_vec_named(&v2::of(&rich())).unwrap()
}

fn file_with(version: u32, body: impl Read) -> Vec<u8> {
    [
        &MAGIC[..],
        &version.to_le_bytes(),
        &zstd::encode_all(body, 1).unwrap(),
    ]
    .concat()
}

fn refusal(file: &[u8]) -> String {
    read(file).unwrap_err().to_string()
}

#[test]
fn what_is_written_is_read_back() {
    let mut file = Vec::new();
    write(&mut file, &rich()).unwrap();
    assert_eq!(read(&file[..]).unwrap(), rich());
}

#[test]
fn an_event_that_names_no_row_is_refused() {
    let mut profile = rich();
    profile.runs[0].event_log = Some(log_with_every_kind(StackId::new(99), None));
    let mut file = Vec::new();
    write(&mut file, &profile).unwrap();
    assert!(refusal(&file).contains("its event log is malformed"));
}

#[test]
fn a_word_from_a_later_release_means_a_newer_file() {
    let later = bstr::ByteSlice::replace(&body()[..], "maximum", "average");
    assert!(
        refusal(&file_with(2, &later[..]))
            .starts_with("a newer lineheat saved it (unknown variant `average`")
    );
}

#[test]
fn a_field_from_a_later_release_is_passed_over() {
    let body = body();
    let mut later = Vec::new();
    let mut fields = &body[..];
    rmp::encode::write_map_len(
        &mut later,
        rmp::decode::read_map_len(&mut fields).unwrap() + 1,
    )
    .unwrap();
    later.extend([fields, b"\xa4news\x92\x01\xc0"].concat());
    assert_eq!(read(&file_with(2, &later[..])[..]).unwrap(), rich());
}

#[test]
fn a_bomb_is_refused_at_its_start() {
    let long_text = &b"\x81\xa5title\xdb\x7f\xff\xff\xff"[..];
    let long_list = &b"\x81\xa9functions\xdd\x7f\xff\xff\xff"[..];
    for start in [&[][..], long_text, long_list, &body()] {
        let mut endless = BufReader::new(start.chain(io::repeat(0xa0).take(u64::MAX)));
        assert!(matches!(skim::skim(&mut endless, 0), Err(Flaw::Damaged(_))));
        assert!(u64::MAX - endless.get_ref().get_ref().1.limit() < 1 << 16);
    }
}

#[test]
fn a_small_file_that_claims_millions_of_entries_is_refused() {
    let names = b"\x81\xa9functions\xdd\x00\x80\x00\x00".chain(io::repeat(0xa0).take(1 << 23));
    let refusal = read(&file_with(2, names)[..]).unwrap_err().to_string();
    assert!(
        refusal.contains("it claims 8,388,611 entries in "),
        "{refusal}"
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_changed_body_is_refused_or_can_be_saved_again(
        changes in prop::collection::vec((any::<prop::sample::Index>(), 0..4u8), 1..3)
    ) {
        let mut body = body();
        for (position, byte) in changes {
            *position.get_mut(&mut body) = byte;
        }
        if let Ok(profile) = read(&file_with(2, &body[..])[..]) {
            let mut file = Vec::new();
            write(&mut file, &profile).unwrap();
            prop_assert_eq!(read(&file[..]).unwrap(), profile);
        }
    }
}
