#include "hardware/readings.h"

#include <string.h>

void readings_deinit(struct readings *readings)
{
	VEC_EACH(reading, readings->list) {
		g_free(reading->name);
		g_free(reading->unit);
	}
	VEC_FREE(readings->list);
	g_free(readings->command);
	g_free(readings->lack);
}

struct reading *readings_at(struct readings *readings, const char *name)
{
	VEC_EACH(reading, readings->list)
		if (strcmp(reading->name, name) == 0)
			return reading;
	uint32_t id = VEC_PUSH(readings->list, { g_strdup(name), .running_share = 1 });
	return &readings->list.at[id];
}
