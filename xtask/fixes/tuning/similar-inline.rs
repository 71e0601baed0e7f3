//! Prints a diff with the changed words marked. A line of `=====` separates the two texts on
//! standard input.

use similar::TextDiff;

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let (old, new) = text.split_once("=====\n").unwrap();
    let diff = TextDiff::from_lines(old, new);
    for operation in diff.ops() {
        for change in diff.iter_inline_changes(operation) {
            print!("{change}");
        }
    }
}
