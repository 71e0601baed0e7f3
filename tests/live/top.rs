//! `top`, in tmux.

use super::hot_place;
use crate::{
    sampling::plain,
    support::{AS_USER, Sandbox, wait_until},
};
use std::fs;

/// A tmux session, which ends when this is dropped.
struct Terminal<'a> {
    sandbox: &'a Sandbox,
}

impl<'a> Terminal<'a> {
    /// The shell that runs `command` goes on to say how that ended, and whether the terminal is as it was.
    fn run(sandbox: &'a Sandbox, command: &str) -> Self {
        let script = format!(
            "before=$(stty -g); {command}; echo status $?; test $(stty -g) = $before && echo restored; read -t 300"
        );
        sandbox.sh(&format!(
            "LANG=C.UTF-8 tmux -f /dev/null -S socket new-session -d -x 110 -y 20 bash -c {}",
            shell_words::quote(&script)
        ));
        Self { sandbox }
    }

    fn press(&self, keys: &str) -> &Self {
        self.sandbox.sh(&format!("tmux -S socket send-keys {keys}"));
        self
    }

    fn screen(&self) -> String {
        self.sandbox.sh("tmux -S socket capture-pane -p").stdout
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        wait_until(text, || {
            let screen = self.screen();
            assert!(
                !screen.contains("restored") || screen.contains(text),
                "no {text} in {screen}"
            );
            screen.contains(text)
        });
        self
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.sandbox.run("tmux -S socket kill-server");
    }
}

#[test]
fn keys_choose_the_metric_open_the_source_pause_and_save() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    let terminal = Terminal::run(&sandbox, &format!("lineheat top -x {}", target.pid()));
    let screen = terminal.shows("in 2 s").press("p").shows("paused").screen();
    let first = screen.lines().find(|row| row.contains('>')).expect(&screen);
    assert!(first.contains(&hot_place(&sandbox)), "{screen}");
    assert!(first.contains("state = (state"), "{screen}");
    terminal
        .press("Enter")
        .shows("void step(unsigned long i)")
        .press("Enter")
        .shows("enter source");
    terminal
        .press("m")
        .shows(" page-faults in ")
        .press("m")
        .shows("timer.profile in");
    sandbox.sh("sleep 1.2");
    assert_eq!(terminal.screen(), screen);
    sandbox.sh("lineheat record -- ./p 20; cp lineheat.data earlier");
    // The last key shows when the others have been handled.
    terminal
        .press("s s s s m")
        .shows(" page-faults in ")
        .press("m s")
        .shows("Saved as lineheat.data");
    sandbox.sh("cmp earlier lineheat.data.old.2; test ! -e lineheat.data.old.3");
    sandbox
        .sh("lineheat report --top 1")
        .prints(&hot_place(&sandbox))
        .prints("hot line");
    sandbox.sh("tmux -S socket resize-window -x 12 -y 3; tmux -S socket send-keys Down Enter PageDown Enter p; tmux -S socket resize-window -x 110 -y 20");
    terminal
        .shows("q quit")
        .press("q")
        .shows("status 0")
        .shows("restored");
}

#[test]
fn top_ends_with_its_target_and_needs_no_root() {
    let sandbox = plain();
    let target = sandbox
        .start(&format!("{AS_USER} ./p 1000000"))
        .once_it_prints("running");
    let terminal = Terminal::run(
        &sandbox,
        &format!("{AS_USER} lineheat top --own -x {}", target.pid()),
    );
    terminal.shows(&hot_place(&sandbox));
    sandbox
        .run(&format!("lineheat top -x {}", target.pid()))
        .refuses(2, "needs a terminal");
    drop(target);
    terminal
        .shows("status 0")
        .shows("restored")
        .shows(&hot_place(&sandbox));
}

#[test]
fn top_ends_when_its_terminal_is_closed() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    let command = format!(
        "sh -c 'echo $$ > pid; exec lineheat top -x {}'",
        target.pid()
    );
    let terminal = Terminal::run(&sandbox, &command);
    terminal.shows(&hot_place(&sandbox));
    let pid = fs::read_to_string(sandbox.path("pid")).unwrap();
    let executable = format!("/proc/{}/exe", pid.trim());
    assert!(fs::read_link(&executable).is_ok());
    drop(terminal);
    // The link is gone even if the process is a zombie that nobody reaps.
    wait_until("the end of top", || fs::read_link(&executable).is_err());
}
