// What a run's event counts mean: its clock, its CPI, and the cycles that it lost to memory.
#pragma once

#include "hardware/readings.h"

// Of a load, in cycles.
struct latencies {
	double l1, l2, l3, ram;
	const char *origin; // "a typical server's"
};

extern const struct latencies cycles_typical_latencies;

// Zeros are what is not known.
struct cycles {
	double cycles, instructions, cpi;
	double ghz, cpu_s;
	double memory_bound; // the top-down share
	bool has_levels;
	double level_shares[3]; // of the cycles, stalled for L2, for L3 and for RAM
	bool has_loss, is_loss_measured;
	double lost_low, lost_high;
	// VTune's loads that fit within the run.
	double load_cycles, load_latency;
	GPtrArray *explanations; // paragraphs
	char *advice;		 // the events to add, or NULL
};

// `ghz` may be 0.
void cycles_init(struct cycles *cycles, const struct readings *readings, const struct latencies *latencies,
		 double ghz);
void cycles_deinit(struct cycles *cycles);
