//! Parses the RON value on standard input.

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let value: ron::Value = ron::from_str(&text).unwrap();
    std::hint::black_box(value);
}
