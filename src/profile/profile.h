// The model that every kind of run becomes: a calling-context tree, with named metrics by thread and by
// slice of time, and the source and machine code that carry cost. docs/file-format.md describes each field.
//
// Rows refer to each other by position. A profile that profile_read() returns has only valid references.
#pragma once

#include "base/error.h"
#include "base/index.h"
#include "base/vec.h"
#include "symbols/source.h"

#define PROFILE_NONE INDEX_NONE
#define PROFILE_ROOT 0 // the node above every thread's first frame

// The name of the node under which a count's costs appear again, by line and without their callers.
#define PROFILE_BY_LINE "[by line]"
// And of a node that stands for calling contexts too small to keep.
#define PROFILE_SMALL_CALLS "[small calls]"

// Before an event's name, for the callee's own part of such contexts.
#define PROFILE_OWN "own_"
// The node above the data objects of a run of `assay memory`, and that run's main metric.
#define PROFILE_OBJECTS "[objects]"
#define PROFILE_STALLS "stall_cycles"

// And of the node above the sites of MPI calls.
#define PROFILE_MPI_CALLS "[MPI calls]"

// The metrics of a profile that give its CPI. "instructions" is for exact counts.
#define PROFILE_CYCLES "cycles"
#define PROFILE_RETIRED "retired_instructions"

// How a rank's recording ended.
#define PROFILE_RANK_COMPLETE "complete"
#define PROFILE_RANK_CUT_SHORT "cut-short" // by a signal or a crash
#define PROFILE_RANK_KILLED "killed"	   // along with its recorder
#define PROFILE_RANK_NO_ROOM "no-room"

struct profile_fact {
	const char *key, *value;
};

struct profile_module {
	const char *path, *build_id;
	uint32_t is_system; // a library that came with the system or the compiler
	uint32_t has_lines;
};

struct profile_file {
	const char *path;
	uint32_t is_system;
	const char *state; // a name of SOURCE_STATES
	uint64_t built_ns;
	GBytes *text; // NULL unless embedded
};

struct profile_function {
	const char *name;
	uint32_t module, file, line, compiler;
};

struct profile_location {
	uint32_t function, file, line;
};

struct profile_code {
	uint8_t size, bytes[15];
};

struct profile_instruction {
	uint32_t function; // the one that holds it, whatever was inlined there
	uint64_t address;
	uint32_t location, callee;
	struct profile_code code;
};

struct profile_node {
	uint32_t parent, location, instruction, is_inlined;
};

struct profile_metric {
	const char *name, *unit;
	const char *method; // "exact", "sampled" or "modelled"
	uint32_t is_level;  // it is a height at a moment, as memory is, and does not add up over time
};

struct profile_cost {
	uint32_t slice, node, metric, samples;
	uint64_t value;
};

// What one of the MPI wrappers' counters gained in some slices.
struct profile_traffic {
	uint32_t subject; // enum mpi_subject
	uint32_t node;	  // the function's, below its site; the root for a peer
	uint32_t key, first_slice, last_slice;
	uint64_t count, time_ns, sent_bytes, received_bytes;
};

struct profile_host {
	const char *name;
	uint32_t cpus;
	uint64_t memory_limit_bytes, memory_used_bytes; // when it was fullest
};

// One process that a launcher started. A script that launches twice has each number twice.
struct profile_rank {
	uint32_t number, host, pid;
	const char *command, *state;
	uint32_t exit_code, signal;
};

struct profile_thread {
	uint32_t rank; // a row of `ranks`, or PROFILE_NONE
	uint32_t pid, tid;
	uint32_t part; // which of the program's own dumps this is, from 1; 0 for the rest of the run
	const char *name;
	const char *role; // "main", "openmp" or "thread"
	const char *cpus; // the set that it could last use; empty if not known
	uint64_t start_ns, end_ns, peak_resident_bytes;
	struct profile_costs {
		VEC(struct profile_cost) list;
	} costs;
	struct profile_traffics {
		VEC(struct profile_traffic) list;
	} traffic;
};

// Something that happened once, such as a crash. Its details are the rows of `details` that name it.
struct profile_event {
	const char *kind;
	uint32_t thread, node;
	uint64_t time_ns;
};

struct profile_detail {
	uint32_t event;
	const char *key;
	uint64_t value;
	uint32_t node;
};

// Like errors that one thread of a heap run met, or the blocks that one stack lost. The words are those of
// spool/heap.h.
struct profile_heap_error {
	const char *kind, *found_by, *access, *function, *allocator;
	uint32_t thread, node, allocated, freed;
	uint64_t count, bytes, access_bytes;
	uint64_t offset; // signed
};

// One program that a process of a heap run ran.
struct profile_heap_process {
	uint32_t thread, is_forked;
	const char *program, *state;
	uint64_t allocations, allocated_bytes, peak_bytes, guarded_blocks, unguarded_blocks;
	uint64_t peak_ns; // from its thread's start
};

struct profile {
	GStringChunk *strings;
	GHashTable *known_strings;
	VEC(struct profile_fact) facts;
	VEC(const char *) notes;
	VEC(const char *) compilers;
	VEC(struct profile_module) modules;
	VEC(struct profile_file) files;
	VEC(struct profile_function) functions;
	VEC(struct profile_location) locations;
	VEC(struct profile_instruction) instructions;
	VEC(struct profile_node) nodes; // a parent comes before its children
	VEC(struct profile_metric) metrics;
	VEC(struct profile_host) hosts;
	VEC(struct profile_rank) ranks;
	VEC(struct profile_thread) threads;
	VEC(struct profile_event) events;
	VEC(struct profile_detail) details; // in the order of their events
	VEC(struct profile_heap_error) heap_errors;
	VEC(struct profile_heap_process) heap_processes;
};

// Makes an empty profile, without even a root.
void profile_init(struct profile *profile);
void profile_deinit(struct profile *profile);
// A copy that lasts as long as the profile. Equal strings give the same pointer.
const char *profile_string(struct profile *profile, const char *text);

void profile_fact_set(struct profile *profile, const char *key, const char *format, ...) G_GNUC_PRINTF(3, 4);
void profile_fact_remove(struct profile *profile, const char *key);
// NULL, and 0, if there is no such fact.
const char *profile_fact(const struct profile *profile, const char *key);
uint64_t profile_fact_number(const struct profile *profile, const char *key);
// Whether the translator recorded it.
bool profile_is_count(const struct profile *profile);
// Adds a sentence for the reader, unless it is there already.
void profile_note_add(struct profile *profile, const char *format, ...) G_GNUC_PRINTF(2, 3);
// The metric's position, or PROFILE_NONE.
uint32_t profile_metric_find(const struct profile *profile, const char *name);
// Gives the first of the event's details, and sets their number.
const struct profile_detail *profile_details_of(const struct profile *profile, uint32_t event,
						uint32_t *count);
// NULL if the event has no such detail.
const struct profile_detail *profile_detail_find(const struct profile *profile, uint32_t event,
						 const char *key);

// sources.c
// For a recording that is about to be saved. Embeds the user's own files or, under --no-source, their hashes.
void profile_record_sources(struct profile *profile, const struct source_search *search);
// Reads the text of each of the user's own files that has none, or had a doubtful one. The profile may be a
// stranger's, so the search is always confined, except to files whose hash the profile has.
void profile_sources_read(struct profile *profile, const struct source_search *search);
// Keeps this process's outputs from replacing the profile's source files.
void profile_protect_sources(const struct profile *profile);
enum source_state profile_file_state(const struct profile_file *file);
