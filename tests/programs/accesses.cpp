// Data objects from new, from a container and in a namespace.
#include <vector>

namespace grid
{
double cells[1 << 16];
}

__attribute__((noinline)) static void fill(volatile double *values)
{
	for (int pass = 0; pass < 10; pass++)
		for (int i = 0; i < 1 << 16; i++)
			values[i] = i;
}

int main()
{
	auto *plain = new double[1 << 16];   // LINE new
	std::vector<double> vector(1 << 16); // LINE vector
	fill(plain);
	fill(vector.data());
	fill(grid::cells);
	delete[] plain;
}
