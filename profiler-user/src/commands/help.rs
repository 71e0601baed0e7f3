//! The top of `--help`: the commands, grouped by what the user wants to know.

use clap::Command;
use std::fmt::Write;

/// Each question, with the commands that answer it.
const QUESTIONS: [(&str, &[&str]); 8] = [
    ("Why is it slow?", &["record", "cargo"]),
    ("Where exactly?", &["annotate", "report", "view", "lsp"]),
    (
        "What is running hot now, or did last night?",
        &["top", "serve"],
    ),
    ("Did my change help?", &["compare", "diff"]),
    (
        "How long does each line of one function take?",
        &["times", "probes"],
    ),
    (
        "What does it do with memory?",
        &["heap", "memtrace", "cachesim", "dump"],
    ),
    ("How do I take a profile elsewhere?", &["export", "merge"]),
    ("Is this machine ready?", &["doctor", "completions"]),
];

/// Replaces clap's flat list of commands with the list under [`QUESTIONS`].
pub fn grouped(definition: Command) -> Command {
    let styles = definition.get_styles();
    let header = styles.get_header();
    let literal = styles.get_literal();
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (question, names) in QUESTIONS {
        let _ = writeln!(template, "\n{header}{question}{header:#}");
        for command in names
            .iter()
            .filter_map(|name| definition.find_subcommand(name))
        {
            let name = command.get_name();
            let about = command.get_about().unwrap_or_default();
            let _ = writeln!(template, "  {literal}{name:<11}{literal:#}  {about}");
        }
    }
    template += "\nWith no command, it writes annotated sources as stap-profile-annotate does. It then takes these flags.\n\n";
    // Hiding the commands keeps clap from listing the commands a second time.
    definition
        .help_template(template + "{all-args}")
        .mut_subcommands(|command| command.hide(true))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use std::collections::BTreeSet;

    #[test]
    fn every_command_answers_a_question() {
        let definition = super::super::Cli::command();
        let listed = definition
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
            .map(clap::Command::get_name);
        assert_eq!(
            BTreeSet::from_iter(listed),
            super::QUESTIONS
                .iter()
                .flat_map(|(_, names)| *names)
                .copied()
                .collect()
        );
    }
}
