// Metrics as people read them.
#pragma once

struct metric_words {
	const char *words;   // "instructions"
	const char *formula; // how it is measured or worked out; may be empty
};

// For a metric of a profile, or a key of a cost in JSON. One that is not known has its name for its words.
struct metric_words metric_words(const char *name);
