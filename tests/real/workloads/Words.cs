// Exercises a JIT compiler, a collector that suspends threads, and a NullReferenceException that comes from SIGSEGV.
using System;
using System.IO;
using System.Linq;

class Words {
    static void Main() {
        Console.WriteLine(File.ReadAllLines("words.txt").AsParallel().Distinct().Count());
        GC.Collect();
        try {
            Console.WriteLine(Environment.GetEnvironmentVariable("UNSET").Length);
        } catch (NullReferenceException) {
            Console.WriteLine("null pointer");
        }
    }
}
