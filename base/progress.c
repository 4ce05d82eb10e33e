#include "base/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/size.h"

#define REDRAW_NS (200 * NS_PER_MS)
#define BAR_COLUMNS 12
#define ERASE_TO_END "\033[K"

struct progress {
	struct background thread;
	atomic_uint_fast64_t files;
	atomic_uint_fast64_t bytes;

	pthread_mutex_t lock;
	const char *activity;
	uint64_t total_files;
	uint64_t total_bytes;
	uint64_t start_ns;
};

/* How much of the phase is done, or a negative number if that is unknown. */
static double share_done(const struct progress *progress)
{
	if (progress->total_bytes)
		return (double)progress->bytes / progress->total_bytes;
	return progress->total_files ? (double)progress->files / progress->total_files : -1;
}

static void describe(const struct progress *progress, FILE *line)
{
	double seconds = (double)(clock_now_ns() - progress->start_ns) / NS_PER_S;
	double share = share_done(progress);
	uint64_t files = progress->files, bytes = progress->bytes;

	share = MIN(share, 1);
	fputs(progress->activity, line);
	if (share >= 0)
		fprintf(line, " [%-*.*s] %2d%%", BAR_COLUMNS, (int)(share * BAR_COLUMNS),
		        "############", (int)(share * 100));
	if (files)
		fprintf(line, "  %" PRIu64 " files", files);
	if (bytes)
		fprintf(line, "  %s  %s/s", size_format(bytes).text,
		        size_format(bytes / MAX(seconds, 0.001)).text);
	if (share > 0) {
		uint64_t left = ceil(seconds * (1 - share) / share);

		if (left >= 3600)
			fprintf(line, "  %" PRIu64 "h%02d left", left / 3600,
			        (int)(left / 60 % 60));
		else
			fprintf(line, "  %d:%02d left", (int)(left / 60), (int)(left % 60));
	}
}

static void draw(const struct progress *progress)
{
	char text[160] = "";
	struct winsize window = {0};
	FILE *line = fmemopen(text, sizeof(text) - 1, "w");

	if (!line)
		return;
	describe(progress, line);
	fclose(line);

	/* A line that wraps could not be redrawn. */
	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	fprintf(stderr, "%.*s" ERASE_TO_END "\r", window.ws_col ? window.ws_col - 1 : 79, text);
}

static uint64_t redraw(void *context)
{
	struct progress *progress = context;

	AUTO_LOCK(&progress->lock);
	if (progress->activity)
		draw(progress);
	return clock_now_ns() + REDRAW_NS;
}

struct progress *progress_start(void)
{
	AUTO_FREE struct progress *progress =
		isatty(STDERR_FILENO) ? calloc(1, sizeof(*progress)) : NULL;

	if (!progress || background_start(&progress->thread, "progress", redraw, progress) < 0)
		return NULL;
	background_wake(&progress->thread, clock_now_ns() + REDRAW_NS);
	return TAKE(progress);
}

void progress_phase(struct progress *progress, const char *activity, uint64_t total_files,
                    uint64_t total_bytes)
{
	if (!progress)
		return;
	AUTO_LOCK(&progress->lock);
	progress->activity = activity;
	progress->total_files = total_files;
	progress->total_bytes = total_bytes;
	progress->files = progress->bytes = 0;
	progress->start_ns = clock_now_ns();
}

void progress_add(struct progress *progress, uint64_t files, uint64_t bytes)
{
	if (!progress)
		return;
	progress->files += files;
	progress->bytes += bytes;
}

void progress_erase(struct progress *progress)
{
	if (progress)
		fputs(ERASE_TO_END, stderr);
}

void progress_stop(struct progress *progress)
{
	if (!progress)
		return;
	background_stop(&progress->thread);
	progress_erase(progress);
	free(progress);
}
