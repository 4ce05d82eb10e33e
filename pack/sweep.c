#include "pack/sweep.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "pack/lookahead.h"
#include "pack/survey.h"

#define BIN_BYTES (32 * MIB)
/* Keeps the survey and its sorting within 100 MiB. */
#define PASS_FILES (2 * MIB)

struct bin {
	uint64_t start;
	uint64_t end; /* grows as the bin is filled */
};

struct sweep {
	struct packer *packer;
	const uint32_t *inodes;
	struct survey survey;
	struct lookahead lookahead;

	/* Without a temporary file the disk's order is the image's, and files are read in place. */
	int fd;
	ARRAY(struct bin) bins;
	uint64_t *offsets; /* by rank: the file's bin at first, and then its offset */
	size_t loaded_bins;
	uint8_t *buffer;
};

static uint64_t small_size(const struct packer *packer, uint32_t inode)
{
	uint64_t size = packer->tree.inodes.items[inode].size;

	return size <= SMALL_FILE_BYTES ? size : 0;
}

/* Bins are freed as the image grows, but that may be on the same disk, so half is left. */
static size_t files_of_pass(const struct packer *packer, const uint32_t *inodes, size_t count)
{
	struct statvfs space = {0};
	uint64_t bytes = 0;
	size_t taken = 0;

	statvfs(packer->temp_dir, &space);

	uint64_t room = MAX((uint64_t)space.f_bavail * space.f_frsize / 2, BIN_BYTES);

	while (taken < MIN(count, PASS_FILES) &&
	       (bytes += small_size(packer, inodes[taken])) <= room)
		taken++;
	return taken;
}

static int plan_bins(struct sweep *sweep, size_t count, uint64_t *total_bytes)
{
	uint64_t bin_start = 0, end = 0;

	for (size_t rank = 0; rank < count; rank++) {
		uint64_t size = small_size(sweep->packer, sweep->inodes[rank]);

		if (rank == 0 || end + size - bin_start > BIN_BYTES) {
			bin_start = end;
			if (array_push(&sweep->bins, (struct bin){end, end}) < 0)
				return -ENOMEM;
		}
		sweep->offsets[rank] = sweep->bins.count - 1;
		end += size;
	}
	*total_bytes = end;
	return 0;
}

static int deal_to_bin(struct sweep *sweep, uint32_t rank, struct error *error)
{
	struct bin *bin = &sweep->bins.items[sweep->offsets[rank]];
	struct origin_file *file;
	int result = lookahead_next(&sweep->lookahead, &file, error);

	if (result == 0)
		result = origin_read(file, 0, sweep->buffer, file->size, error);
	if (result < 0)
		return result;
	result = io_write_at(sweep->fd, sweep->buffer, file->size, bin->end);
	if (result < 0)
		return spool_failed(sweep->packer->temp_dir, result, error);
	sweep->offsets[rank] = bin->end;
	bin->end += file->size;
	progress_add(sweep->packer->progress, 1, file->size);
	return 0;
}

static int fill_bins(struct sweep *sweep, size_t count, struct error *error)
{
	const struct survey *survey = &sweep->survey;
	uint64_t bytes;
	int result = 0;

	sweep->offsets = calloc(count + 1, sizeof(*sweep->offsets));
	sweep->buffer = malloc(BIN_BYTES);
	if (!sweep->offsets || !sweep->buffer || plan_bins(sweep, count, &bytes) < 0)
		return error_no_memory(error);
	sweep->fd = spool_open_temporary(sweep->packer->temp_dir, error);
	if (sweep->fd < 0)
		return sweep->fd;

	/* Only so that each bin lies in one piece: the writes will tell if there is no room. */
	fallocate(sweep->fd, 0, 0, bytes);
	progress_phase(sweep->packer->progress, "reading", survey->count, bytes);
	for (size_t i = 0; i < survey->count && result == 0; i++)
		result = deal_to_bin(sweep, survey->files[i].rank, error);
	return result;
}

int sweep_open(struct packer *packer, const uint32_t *inodes, size_t *count, struct sweep **out,
               struct error *error)
{
	enum pack_sweep wish = packer->options->sweep;

	if (wish == SWEEP_NEVER)
		return 0;
	*count = files_of_pass(packer, inodes, *count);
	if (wish == SWEEP_AUTO && !survey_finds_seeks(&packer->origins, inodes, *count))
		return 0;

	AUTO(sweep) sweep = calloc(1, sizeof(*sweep));

	if (!sweep)
		return error_no_memory(error);
	sweep->packer = packer;
	sweep->inodes = inodes;
	sweep->fd = -1;

	int result = survey_take(&sweep->survey, &packer->origins, inodes, *count, error);

	if (result < 0)
		return result;
	sweep->lookahead.survey = &sweep->survey;
	if (wish == SWEEP_ALWAYS || survey_is_scattered(&sweep->survey)) {
		survey_sort(&sweep->survey);
		result = fill_bins(sweep, *count, error);
	}
	if (result == 0)
		*out = TAKE(sweep);
	return result;
}

static int load_next_bin(struct sweep *sweep, struct error *error)
{
	const struct bin *bin = &sweep->bins.items[sweep->loaded_bins++];
	int result = io_read_at(sweep->fd, sweep->buffer, bin->end - bin->start, bin->start);

	if (result < 0)
		return spool_failed(sweep->packer->temp_dir, result, error);
	fallocate(sweep->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, bin->start,
	          bin->end - bin->start);
	return interrupt_check(sweep->packer->options->interrupted, sweep->packer->options->image,
	                       error);
}

static int read_memory(void *start, uint64_t offset, void *buffer, size_t length,
                       UNUSED struct error *error)
{
	memcpy(buffer, (const uint8_t *)start + offset, length);
	return 0;
}

int sweep_take(struct sweep *sweep, size_t rank, struct data_reader *reader, struct error *error)
{
	const struct bin *bins = sweep->bins.items;
	struct origin_file *file = NULL;
	int result = 0;

	if (sweep->fd < 0) {
		result = lookahead_next(&sweep->lookahead, &file, error);
		*reader = (struct data_reader){origin_read, file, true};
		return result;
	}
	if (sweep->loaded_bins == 0 || sweep->offsets[rank] >= bins[sweep->loaded_bins - 1].end)
		result = load_next_bin(sweep, error);

	uint64_t offset = sweep->offsets[rank] - bins[sweep->loaded_bins - 1].start;

	*reader = (struct data_reader){read_memory, sweep->buffer + offset, true};
	return result;
}

void sweep_close(struct sweep *sweep)
{
	if (!sweep)
		return;
	lookahead_release(&sweep->lookahead);
	cleanup_descriptor(&sweep->fd);
	free(sweep->survey.files);
	free(sweep->bins.items);
	free(sweep->offsets);
	free(sweep->buffer);
	free(sweep);
}
