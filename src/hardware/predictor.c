#include "hardware/predictor.h"

#define MOST_TRUST 3
#define SPREAD UINT64_C(0x9e3779b97f4a7c15)

static struct predictor_row *row_of(struct predictor *predictor, unsigned table, uint32_t branch,
				    uint16_t *check)
{
	uint64_t hash =
		(predictor->histories[table] ^ predictor->histories[table] >> 32) + ((uint64_t)branch << 32);
	hash = (hash ^ hash >> 31) * SPREAD;
	*check = (uint16_t)(hash >> 32) | 1;
	return &predictor->rows[table][(hash >> 48) % PREDICTOR_ROWS];
}

// The longest history that has a row learns. If that has yet to be right, a shorter one guesses.
uint32_t predictor_learn(struct predictor *predictor, uint32_t branch, uint32_t next)
{
	struct predictor_row *learner = NULL;
	unsigned longer = 0;
	uint32_t guess = 0;
	uint16_t check;
	for (unsigned table = PREDICTOR_TABLES; !guess && table--;) {
		struct predictor_row *row = row_of(predictor, table, branch, &check);
		if (row->check != check)
			continue;
		longer = learner ? longer : table + 1;
		learner = learner ?: row;
		guess = row->trust || !table ? row->next : 0;
	}
	if (learner && learner->next == next)
		learner->trust = (uint16_t)min_u64(learner->trust + 1U, MOST_TRUST);
	else if (learner && learner->trust)
		learner->trust--;
	else if (learner)
		learner->next = next;
	if (guess != next && longer < PREDICTOR_TABLES) {
		struct predictor_row *row = row_of(predictor, longer, branch, &check);
		*row = (struct predictor_row){ next, check, 0 };
	}
	// Each branch pushes the older ones out: after 4, 16 and 64 of them.
	for (unsigned table = 1; table < PREDICTOR_TABLES; table++)
		predictor->histories[table] =
			predictor->histories[table] << (64 >> 2 * table) ^ (next * SPREAD >> 40);
	return guess;
}
