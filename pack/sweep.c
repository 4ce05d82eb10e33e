#include "pack/sweep.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "base/memory.h"
#include "pack/lookahead.h"
#include "pack/survey.h"

#define BIN_BYTES (32 * MIB)
/* Keeps the survey and its sorting within 100 MiB. */
#define PASS_FILES (2 * MIB)
/* About the share of free memory that the kernel would leave dirty for a file on a disk. */
#define MEMORY_DIVISOR 8

struct bin {
	uint64_t start;
	uint64_t end; /* grows as the bin is filled */
};

struct sweep {
	struct packer *packer;
	const uint32_t *inodes;
	uint64_t memory_bytes; /* bins of up to this size in all stay off the disk */
	struct survey survey;
	struct lookahead lookahead;

	/* Without a temporary file the disk's order is the image's, and files are read in place. */
	int fd;
	ARRAY(struct bin) bins;
	uint64_t *offsets; /* by rank: the file's bin at first, and then its offset */
	size_t entered_bins;
	uint64_t taken_offset; /* of the file that was taken last */
};

static uint64_t small_size(const struct packer *packer, uint32_t inode)
{
	uint64_t size = packer->tree.inodes.items[inode].size;

	return size <= SMALL_FILE_BYTES ? size : 0;
}

/* Bins are freed as the image grows, but that may be on the same disk, so half is left. */
static size_t files_of_pass(const struct packer *packer, const uint32_t *inodes, size_t count,
                            uint64_t memory_bytes)
{
	struct statvfs space = {0};
	uint64_t bytes = 0;
	size_t taken = 0;

	statvfs(packer->temp_dir, &space);

	uint64_t room =
		MAX((uint64_t)space.f_bavail * space.f_frsize / 2, MAX(memory_bytes, BIN_BYTES));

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

static int deal_to_bin(struct sweep *sweep, uint32_t rank, void *buffer, struct error *error)
{
	struct bin *bin = &sweep->bins.items[sweep->offsets[rank]];
	struct origin_file *file;
	int result = lookahead_next(&sweep->lookahead, &file, error);

	if (result == 0)
		result = origin_read(file, 0, buffer, file->size, error);
	if (result < 0)
		return result;

	/* The bins have more use for that memory: what stays in it need not be read back. */
	posix_fadvise(file->fd, file->offset, file->size, POSIX_FADV_DONTNEED);
	result = io_write_at(sweep->fd, buffer, file->size, bin->end);
	if (result < 0)
		return spool_failed(sweep->packer->temp_dir, result, error);
	sweep->offsets[rank] = bin->end;
	bin->end += file->size;
	progress_add(sweep->packer->progress, 1, file->size);
	return 0;
}

static int open_bins(struct sweep *sweep, uint64_t bytes, struct error *error)
{
	if (bytes <= sweep->memory_bytes)
		sweep->fd = memfd_create("stridefs-sweep", MFD_CLOEXEC);
	if (sweep->fd >= 0)
		return 0;
	sweep->fd = spool_open_temporary(sweep->packer->temp_dir, error);
	if (sweep->fd < 0)
		return sweep->fd;

	/* Only so that each bin lies in one piece: the writes will tell if there is no room. */
	fallocate(sweep->fd, 0, 0, bytes);
	return 0;
}

static int fill_bins(struct sweep *sweep, size_t count, struct error *error)
{
	const struct survey *survey = &sweep->survey;
	AUTO_FREE void *buffer = malloc(SMALL_FILE_BYTES);
	uint64_t bytes;

	sweep->offsets = calloc(count + 1, sizeof(*sweep->offsets));
	if (!sweep->offsets || !buffer || plan_bins(sweep, count, &bytes) < 0)
		return error_no_memory(error);

	int result = open_bins(sweep, bytes, error);

	progress_phase(sweep->packer->progress, "reading", survey->count, bytes);
	for (size_t i = 0; i < survey->count && result == 0; i++)
		result = deal_to_bin(sweep, survey->files[i].rank, buffer, error);
	return result;
}

int sweep_open(struct packer *packer, const uint32_t *inodes, size_t *count, struct sweep **out,
               struct error *error)
{
	enum pack_sweep wish = packer->options->sweep;

	if (wish == SWEEP_NEVER)
		return 0;

	uint64_t memory_bytes =
		packer->options->temp_dir ? 0 : memory_measure().available_bytes / MEMORY_DIVISOR;

	*count = files_of_pass(packer, inodes, *count, memory_bytes);
	if (wish == SWEEP_AUTO && !survey_finds_seeks(&packer->origins, inodes, *count))
		return 0;

	AUTO(sweep) sweep = calloc(1, sizeof(*sweep));

	if (!sweep)
		return error_no_memory(error);
	sweep->packer = packer;
	sweep->inodes = inodes;
	sweep->memory_bytes = memory_bytes;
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

static void read_bin_ahead(const struct sweep *sweep, size_t number)
{
	if (number < sweep->bins.count) {
		const struct bin *bin = &sweep->bins.items[number];

		io_read_ahead(sweep->fd, bin->end - bin->start, bin->start);
	}
}

/* The bin after it is fetched while this one goes into the image. */
static void enter_next_bin(struct sweep *sweep)
{
	size_t number = sweep->entered_bins++;

	if (number == 0) {
		read_bin_ahead(sweep, 0);
	} else {
		const struct bin *used = &sweep->bins.items[number - 1];

		fallocate(sweep->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, used->start,
		          used->end - used->start);
	}
	read_bin_ahead(sweep, number + 1);
}

static int read_taken(void *context, uint64_t offset, void *buffer, size_t length,
                      struct error *error)
{
	const struct sweep *sweep = context;
	const struct pack_options *options = sweep->packer->options;
	int result = io_read_at(sweep->fd, buffer, length, sweep->taken_offset + offset);

	if (result < 0)
		return spool_failed(sweep->packer->temp_dir, result, error);
	return interrupt_check(options->interrupted, options->image, error);
}

int sweep_take(struct sweep *sweep, size_t rank, struct data_reader *reader, struct error *error)
{
	if (sweep->fd < 0) {
		struct origin_file *file = NULL;
		int result = lookahead_next(&sweep->lookahead, &file, error);

		*reader = (struct data_reader){origin_read, file, true};
		return result;
	}
	sweep->taken_offset = sweep->offsets[rank];
	if (sweep->entered_bins == 0 ||
	    sweep->taken_offset >= sweep->bins.items[sweep->entered_bins - 1].end)
		enter_next_bin(sweep);
	*reader = (struct data_reader){read_taken, sweep, true};
	return 0;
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
	free(sweep);
}
