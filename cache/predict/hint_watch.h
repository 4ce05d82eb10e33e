/* Notes what each marked sample reads, until its loader collects it. Part of the hint predictor. */
#pragma once

#include "base/array.h"
#include "cache/predict/hint_protocol.h"

struct watched_sample {
	uint64_t loader;
	uint32_t process;
	struct hint_sample sample;
};

/* All zeros but for @index is ready for use. */
struct hint_watch {
	struct index *index;
	ARRAY(struct watched_sample) open; /* one a process */
	ARRAY(struct watched_sample) finished;
};

/*
 * Finishes the open sample of @process and opens @index, unless that is HINT_NO_SAMPLE. Old samples
 * are forgotten to stay near @limit_bytes. Gives how many it finished, or -ENOMEM.
 */
int hint_watch_mark(struct hint_watch *watch, uint64_t loader, uint32_t process, uint64_t index,
                    uint64_t limit_bytes);
/* Right after a mark that finished a sample: whether that read a part of a large file. */
bool hint_watch_last_was_row(const struct hint_watch *watch);
void hint_watch_observe(struct hint_watch *watch, const struct access *access);

/* Moves the loader's finished hint_samples to @reply, as far as they fit. Gives their bytes. */
size_t hint_watch_collect(struct hint_watch *watch, uint64_t loader, uint8_t *reply,
                          size_t capacity);
uint64_t hint_watch_memory_bytes(const struct hint_watch *watch);
void hint_watch_release(struct hint_watch *watch);
