// Exercises threads, each with an alternate signal stack, and unwinding.
use std::collections::BTreeSet;

fn main() {
    let text = std::fs::read_to_string("words.txt").unwrap();
    let words: Vec<&str> = text.lines().collect();
    std::thread::scope(|scope| {
        let count_unique = |part: &[&str]| part.iter().map(|word| word.to_uppercase()).collect::<BTreeSet<_>>().len();
        let threads: Vec<_> = words.chunks(100_000).map(|part| scope.spawn(move || count_unique(part))).collect();
        for thread in threads {
            println!("{}", thread.join().unwrap());
        }
    });
    std::panic::set_hook(Box::new(|_| ()));
    println!("{}", std::panic::catch_unwind(|| words[words.len()]).is_err());
}
