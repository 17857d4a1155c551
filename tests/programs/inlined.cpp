// A template inlined into a method, in a namespace.
#include "work.h"

namespace physics
{
template <typename Number> __attribute__((always_inline)) inline void relax(Number seconds)
{
	BURN(seconds); // LINE relax
}

struct Grid {
	KEEP void step(int count);
};

void Grid::step(int count)
{
	relax(0.3 * count); // LINE step
}
} // namespace physics

int main(int argc, char ** /*argv*/)
{
	physics::Grid().step(argc); // LINE main
	return 0;
}
