import java.nio.file.Files;
import java.nio.file.Path;
import java.util.TreeMap;
import java.util.stream.Collectors;

// Exercises the JIT compilers, the garbage collector, a thread pool, and the JVM's use of SIGSEGV.
public class Words {
    static int recurse(int depth) {
        return recurse(depth + 1) + 1;
    }

    public static void main(String[] arguments) throws Exception {
        var words = Files.readAllLines(Path.of("words.txt"));
        var counts = words.parallelStream().collect(Collectors.groupingBy(String::length, TreeMap::new, Collectors.counting()));
        System.out.println(counts);
        int nullCount = 0;
        for (int i = 0; i < 200000; i++) {
            try {
                (i % 50000 == 49999 ? null : words.get(i)).hashCode();
            } catch (NullPointerException exception) {
                nullCount++;
            }
        }
        System.gc();
        try {
            recurse(0);
        } catch (StackOverflowError error) {
            System.out.println("stack overflow after " + nullCount + " null pointers");
        }
    }
}
