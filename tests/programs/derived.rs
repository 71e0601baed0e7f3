// The compiler writes the `clone` of Row.

#[derive(Clone)]
struct Row {
    cells: Vec<String>,
}

fn main() {
    let row = Row {
        cells: vec!["x".repeat(50); 100],
    };
    for _ in 0..60_000 {
        std::hint::black_box(row.clone()); // slow
    }
    assert_eq!(row.cells.len(), 100);
}
