// Exercises operator new and exceptions. It is linked with each allocator.
#include <cstdio>
#include <fstream>
#include <future>
#include <map>
#include <stdexcept>
#include <string>

static size_t count_unique_words()
{
	std::ifstream file("words.txt");
	std::map<std::string, int> counts;
	for (std::string word; file >> word;) {
		try {
			if (++counts[word + " is longer than a short string"] == 50)
				throw std::overflow_error(word);
		} catch (const std::overflow_error &error) {
			counts[error.what()]++;
		}
	}
	return counts.size();
}

int main()
{
	auto other_count = std::async(std::launch::async, count_unique_words);
	printf("%zu\n", count_unique_words() + other_count.get());
}
