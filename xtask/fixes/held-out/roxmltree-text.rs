//! Parses the XML on standard input.

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let document = roxmltree::Document::parse(&text).unwrap();
    println!("{}", document.descendants().count());
}
