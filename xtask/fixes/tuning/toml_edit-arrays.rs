//! Parses the TOML on standard input, many times over.

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    for _ in 0..600 {
        std::hint::black_box(toml_edit::ImDocument::parse(text.as_str()).unwrap());
    }
}
