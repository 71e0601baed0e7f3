//! Sums the edit distances between all the lines on standard input.

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let mut sum = 0;
    for first in text.lines() {
        for second in text.lines() {
            sum += strsim::damerau_levenshtein(first, second);
        }
    }
    println!("{sum}");
}
