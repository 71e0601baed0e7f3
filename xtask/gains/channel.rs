//! A producer and a consumer that share a bounded channel.

include!("work.rs");

fn main() {
    let (sender, receiver) = std::sync::mpsc::sync_channel(4);
    std::thread::spawn(move || {
        for item in 0..200 {
            work!(scaled("sender", 2.5));
            sender.send(item).unwrap();
        }
    });
    for _item in receiver {
        work!(1.7);
    }
}
