/*
 * A progress line on standard error: files, bytes, rate and time left. Any thread may call.
 * Every function accepts NULL, which is what progress_start() gives where nobody is watching.
 */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

struct progress;

/* Starts a thread that redraws the line, if standard error is a terminal. */
struct progress *progress_start(void);

/* Counts from zero towards new totals; 0 is unknown. @activity must outlive the phase. */
void progress_phase(struct progress *progress, const char *activity, uint64_t total_files,
                    uint64_t total_bytes);
void progress_add(struct progress *progress, uint64_t files, uint64_t bytes);

/* Blanks the line until its next redraw, so that a message can be printed. */
void progress_erase(struct progress *progress);

void progress_stop(struct progress *progress);
DEFINE_AUTO(progress, progress_stop);
