#include "pack/staging.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "base/memory.h"
#include "pack/positions.h"

#define BIN_BYTES (32 * MIB)
/* Keeps the positions and its sorting within 100 MiB. */
#define PASS_FILES (2 * MIB)
/* About the share of free memory that the kernel would leave dirty for a file on a disk. */
#define MEMORY_DIVISOR 8
#define READAHEAD_FILES 128
#define READAHEAD_BYTES (16 * MIB)

struct bin {
	uint64_t start;
	uint64_t end; /* grows as the bin is filled */
};

struct staging {
	struct packer *packer;
	const uint32_t *inodes;
	uint64_t memory_bytes; /* bins of up to this size in all stay off the disk */
	struct positions positions;
	size_t read_count; /* these two count positions */
	size_t requested_count;
	uint64_t requested_bytes; /* and not yet read */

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

static int plan_bins(struct staging *staging, size_t count, uint64_t *total_bytes)
{
	uint64_t bin_start = 0, end = 0;

	for (size_t rank = 0; rank < count; rank++) {
		uint64_t size = small_size(staging->packer, staging->inodes[rank]);

		if (rank == 0 || end + size - bin_start > BIN_BYTES) {
			bin_start = end;
			if (array_push(&staging->bins, (struct bin){end, end}) < 0)
				return -ENOMEM;
		}
		staging->offsets[rank] = staging->bins.count - 1;
		end += size;
	}
	*total_bytes = end;
	return 0;
}

/* Call before reading each file: it has the kernel fetch the next ones, so the disk never idles. */
static void read_files_ahead(struct staging *staging)
{
	const struct file_position *files = staging->positions.files;
	size_t end = MIN(staging->positions.count, staging->read_count + READAHEAD_FILES);

	while (staging->requested_count < end && staging->requested_bytes < READAHEAD_BYTES) {
		struct source_file file;

		if (source_open(&staging->packer->sources, files[staging->requested_count++].inode,
		                &file, NULL) == 0)
			io_read_ahead(file.fd, file.size, file.offset);
		staging->requested_bytes += file.size;
		source_close(&file);
	}
	staging->requested_bytes -= small_size(staging->packer, files[staging->read_count++].inode);
}

static int copy_to_bin(struct staging *staging, uint32_t rank, void *buffer, struct error *error)
{
	struct bin *bin = &staging->bins.items[staging->offsets[rank]];
	struct source_file file;

	read_files_ahead(staging);

	int result = source_open(&staging->packer->sources, staging->inodes[rank], &file, error);

	if (result == 0)
		result = source_read(&file, 0, buffer, file.size, error);

	/* The bins have more use for that memory: what stays in it need not be read back. */
	posix_fadvise(file.fd, file.offset, file.size, POSIX_FADV_DONTNEED);
	source_close(&file);
	if (result < 0)
		return result;
	result = io_write_at(staging->fd, buffer, file.size, bin->end);
	if (result < 0)
		return spool_failed(staging->packer->temp_dir, result, error);
	staging->offsets[rank] = bin->end;
	bin->end += file.size;
	progress_add(staging->packer->progress, 1, file.size);
	return 0;
}

static int open_bins(struct staging *staging, uint64_t bytes, struct error *error)
{
	if (bytes <= staging->memory_bytes)
		staging->fd = memfd_create("stridefs-staging", MFD_CLOEXEC);
	if (staging->fd >= 0)
		return 0;
	staging->fd = spool_open_temporary(staging->packer->temp_dir, error);
	if (staging->fd < 0)
		return staging->fd;

	/* Only so that each bin lies in one piece: the writes will tell if there is no room. */
	fallocate(staging->fd, 0, 0, bytes);
	return 0;
}

static int fill_bins(struct staging *staging, size_t count, struct error *error)
{
	const struct positions *positions = &staging->positions;
	AUTO_FREE void *buffer = malloc(SMALL_FILE_BYTES);
	uint64_t bytes;

	staging->offsets = calloc(count + 1, sizeof(*staging->offsets));
	if (!staging->offsets || !buffer || plan_bins(staging, count, &bytes) < 0)
		return error_no_memory(error);

	int result = open_bins(staging, bytes, error);

	progress_phase(staging->packer->progress, "reading", positions->count, bytes);
	for (size_t i = 0; i < positions->count && result == 0; i++)
		result = copy_to_bin(staging, positions->files[i].rank, buffer, error);
	return result;
}

int staging_open(struct packer *packer, const uint32_t *inodes, size_t *count, struct staging **out,
                 struct error *error)
{
	enum pack_disk_order wish = packer->options->disk_order;

	if (wish == DISK_ORDER_NEVER)
		return 0;

	uint64_t memory_bytes =
		packer->options->temp_dir ? 0 : memory_measure().available_bytes / MEMORY_DIVISOR;

	*count = files_of_pass(packer, inodes, *count, memory_bytes);
	if (wish == DISK_ORDER_AUTO && !positions_matter(&packer->sources, inodes, *count))
		return 0;

	AUTO(staging) staging = calloc(1, sizeof(*staging));

	if (!staging)
		return error_no_memory(error);
	staging->packer = packer;
	staging->inodes = inodes;
	staging->memory_bytes = memory_bytes;
	staging->fd = -1;

	int result = positions_find(&staging->positions, &packer->sources, inodes, *count, error);

	if (result < 0)
		return result;
	if (wish == DISK_ORDER_ALWAYS || positions_are_scattered(&staging->positions)) {
		positions_sort(&staging->positions);
		result = fill_bins(staging, *count, error);
	}
	if (result == 0)
		*out = TAKE(staging);
	return result;
}

static void read_bin_ahead(const struct staging *staging, size_t number)
{
	if (number < staging->bins.count) {
		const struct bin *bin = &staging->bins.items[number];

		io_read_ahead(staging->fd, bin->end - bin->start, bin->start);
	}
}

/* The bin after it is fetched while this one goes into the image. */
static void enter_next_bin(struct staging *staging)
{
	size_t number = staging->entered_bins++;

	if (number == 0) {
		read_bin_ahead(staging, 0);
	} else {
		const struct bin *used = &staging->bins.items[number - 1];

		fallocate(staging->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, used->start,
		          used->end - used->start);
	}
	read_bin_ahead(staging, number + 1);
}

static int read_taken(void *context, uint64_t offset, void *buffer, size_t length,
                      struct error *error)
{
	const struct staging *staging = context;
	const struct pack_options *options = staging->packer->options;
	int result = io_read_at(staging->fd, buffer, length, staging->taken_offset + offset);

	if (result < 0)
		return spool_failed(staging->packer->temp_dir, result, error);
	return interrupt_check(options->interrupted, options->image, error);
}

bool staging_take(struct staging *staging, size_t rank, struct data_reader *reader)
{
	if (staging->fd < 0) {
		read_files_ahead(staging);
		return false;
	}
	staging->taken_offset = staging->offsets[rank];
	if (staging->entered_bins == 0 ||
	    staging->taken_offset >= staging->bins.items[staging->entered_bins - 1].end)
		enter_next_bin(staging);
	*reader = (struct data_reader){read_taken, staging, true};
	return true;
}

void staging_close(struct staging *staging)
{
	if (!staging)
		return;
	cleanup_descriptor(&staging->fd);
	free(staging->positions.files);
	free(staging->bins.items);
	free(staging->offsets);
	free(staging);
}
