// Exercises fibers, and a conservative collector that suspends threads with signals.
import core.memory, core.thread, std.stdio;

void countUniqueWords()
{
    int[string] counts;
    foreach (word; File("words.txt").byLineCopy)
        counts[word]++;
    GC.collect();
    writeln(counts.length);
}

void main()
{
    auto thread = new Thread(&countUniqueWords).start();
    new Fiber(&countUniqueWords).call();
    thread.join();
}
