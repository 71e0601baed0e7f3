//! Joining profiles: modules by build-id, metrics by name.

use crate::profile::{
    Builder, FileId, Frame, Id, Metric, ModuleId, Names, Origin, Profile, SourceFile, StackId, Table,
};
use indexmap::IndexSet;

/// Fails with the cause and its remedy.
pub fn merge(profiles: &[Profile]) -> Result<Profile, String> {
    if profiles.iter().map(Profile::grand_total).sum::<u128>() > i64::MAX as u128 {
        return Err("the values are too large to add up; merge fewer profiles".to_owned());
    }
    let titles: IndexSet<&str> = profiles.iter().map(|profile| profile.title.as_str()).collect();
    let mut builder = Builder::new(Profile {
        collector: profiles.first().map(|profile| profile.collector).unwrap_or_default(),
        title: Vec::from_iter(titles).join(" + "),
        has_callers: profiles.iter().any(|profile| profile.has_callers),
        metrics: metrics_of(profiles)?,
        ..Profile::default()
    });
    let mut names = Names::of(&builder.profile);
    profiles.iter().for_each(|profile| add(&mut builder, &mut names, profile));
    Ok(builder.profile)
}

fn metrics_of(profiles: &[Profile]) -> Result<Vec<Metric>, String> {
    let mut metrics: Vec<Metric> = Vec::new();
    for metric in profiles.iter().flat_map(|profile| &profile.metrics) {
        let margin_unit = metrics.iter().find(|known| known.in_margin).map(|known| known.unit.clone());
        match metrics.iter_mut().find(|known| known.name == metric.name) {
            Some(known) if (&known.unit, known.period) != (&metric.unit, metric.period) => {
                return Err(format!(
                    "{} was measured in different ways; record each run with the same flags",
                    metric.name
                ));
            }
            Some(known) => {
                known.kernel += metric.kernel;
                known.unknown += metric.unknown;
                known.lost += metric.lost;
            }
            // The margin is a sum, so it cannot mix units.
            None => metrics.push(Metric {
                in_margin: metric.in_margin && margin_unit.is_none_or(|unit| unit == metric.unit),
                ..metric.clone()
            }),
        }
    }
    Ok(metrics)
}

fn add(builder: &mut Builder, names: &mut Names, from: &Profile) {
    let modules: Table<ModuleId, ModuleId> = from.modules.map(|module| builder.module(module));
    let into = &mut builder.profile;
    let files: Table<FileId, FileId> = from.files.map(|file| {
        let id = names.file(into, modules[file.module], &file.spelling, file.md5.as_ref().map(|md5| &md5[..]));
        let worth = |file: &SourceFile| (file.text.is_some(), file.text.is_some() && file.origin != Origin::Stale);
        if worth(file) > worth(&into.files[id]) {
            into.files[id] = SourceFile { module: modules[file.module], ..file.clone() };
        }
        id
    });
    let functions = from.functions.map(|name| names.function(into, name));
    let threads = from.threads.map(|thread| into.threads.push(thread.clone()));
    let metrics: Vec<usize> = from
        .metrics
        .iter()
        .filter_map(|metric| into.metrics.iter().position(|known| known.name == metric.name))
        .collect();

    let locations = from.locations.map(|location| {
        let id = builder.location(modules[location.module], location.offset, location.address);
        let known = &mut builder.profile.locations[id];
        known.address = known.address.or(location.address);
        if !known.is_resolved() && location.frames != [Frame::default()] {
            let frame = |frame: &Frame| Frame {
                function: frame.function.map(|id| functions[id]),
                file: frame.file.map(|id| files[id]),
                line: frame.line,
            };
            known.frames = location.frames.iter().map(frame).collect();
        }
        id
    });
    if let Some(flow) = &from.flow {
        builder.profile.flow.get_or_insert_default().add(flow, &locations);
    }
    if let Some(heap) = &from.heap {
        builder.profile.heap.get_or_insert_default().add(heap);
    }
    let mut stacks: Vec<StackId> = Vec::with_capacity(from.stacks.len());
    for node in from.stacks.iter() {
        stacks.push(builder.stack(node.caller.map(|caller| stacks[caller.index()]), locations[node.location]));
    }
    for sample in &from.samples {
        let values = builder.values(stacks[sample.stack.index()], threads[sample.thread], sample.cut);
        metrics.iter().zip(&sample.values).for_each(|(&metric, value)| values[metric] += value);
    }
}
