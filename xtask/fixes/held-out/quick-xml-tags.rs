//! Counts the XML events on standard input, many times over.

use quick_xml::{Reader, events::Event};

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let mut buffer = Vec::new();
    let mut events = 0;
    for _ in 0..300 {
        let mut reader = Reader::from_str(&text);
        while !matches!(reader.read_event(&mut buffer).unwrap(), Event::Eof) {
            events += 1;
            buffer.clear();
        }
    }
    println!("{events}");
}
