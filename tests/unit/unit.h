// What every unit test includes. Property tests draw from a fixed seed, so a failure repeats.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#define SEED 20270104

static inline uint32_t below(GRand *random, uint32_t limit)
{
	return g_rand_int(random) % limit;
}

// Changes a few bytes, in the ways that break parsers.
static inline void bytes_damage(GRand *random, uint8_t *bytes, size_t size)
{
	static const uint8_t edges[] = { 0, 1, 0x7f, 0x80, 0xff };
	for (uint32_t count = 1 + below(random, 8); count; count--)
		bytes[below(random, (uint32_t)size)] =
			below(random, 2) ? edges[below(random, sizeof(edges))] : (uint8_t)g_rand_int(random);
}

#define UNIT_MAIN(...) \
	int main(void) \
	{ \
		const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
		return cmocka_run_group_tests(tests, NULL, NULL); \
	}
#define TEST cmocka_unit_test
