/*
 * Small files on a disk that seeks are read in one pass of its arm, whatever order the image wants.
 *
 * They are copied to a temporary file that is divided into bins, each for one stretch of the image.
 * Every bin is written from its start to its end, and is later fetched whole, so that the
 * temporary file's disk does not seek for each file either. A modest one is kept in memory.
 */
#include "pack/ingest.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/memory.h"
#include "pack/data.h"

#define PROBE_COUNT 15
/* Slower than any SSD, and faster than half a turn of any platter. */
#define SEEK_NS (2 * NS_PER_MS)
/* What a hard disk could have read in the time of one seek. */
#define SEEK_BYTES (3 * MIB / 2)

#define BIN_BYTES (32 * MIB)
/* Keeps the positions and their sorting within 100 MiB. */
#define PASS_FILES (2 * MIB)
/* About the share of free memory that the kernel would leave dirty for a file on a disk. */
#define MEMORY_DIVISOR 8
#define READAHEAD_FILES 128
#define READAHEAD_BYTES (16 * MIB)

struct bin {
	uint64_t start;
	uint64_t end; /* grows as the bin is filled */
};

struct file_position {
	uint64_t position; /* on the disk; the inode number where the file system does not tell */
	uint32_t rank;     /* among the inodes */
	uint32_t inode;
};

struct pass {
	struct packer *packer;
	const uint32_t *inodes;
	size_t count;
	uint64_t memory_bytes; /* bins of up to this size in all stay off the disk */

	/* The small files. None where they are better read as they come, as from an SSD. */
	struct file_position *files;
	size_t file_count;
	size_t read_count;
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

static bool find_on_disk(const struct source_file *file, uint64_t *position)
{
	return io_find_on_disk(file->fd, file->size, file->offset, position);
}

/* Over a network the wait is a round trip, which many reads at once hide better than order. */
static bool has_to_seek(const struct sources *sources, uint32_t inode)
{
	struct source_file file;
	uint8_t byte;
	bool is_local = source_open(sources, inode, &file, NULL) == 0 &&
	                find_on_disk(&file, &(uint64_t){0});
	uint64_t start_ns = clock_now_ns();
	bool is_slow = is_local && source_read(&file, 0, &byte, 1, NULL) == 0 &&
	               clock_now_ns() - start_ns > SEEK_NS;

	source_close(&file);
	return is_slow;
}

/* Times a few reads. What a disk says of itself is no guide: virtual ones claim to rotate. */
static bool positions_matter(const struct sources *sources, const uint32_t *inodes, size_t count)
{
	unsigned slow_count = 0;

	if (count < 4 * PROBE_COUNT)
		return false;

	/* Backwards, so that neither the arm nor the kernel's readahead is there already. */
	for (size_t i = PROBE_COUNT; i-- > 0 && slow_count <= PROBE_COUNT / 3;)
		slow_count += has_to_seek(sources, inodes[i * count / PROBE_COUNT]);
	return slow_count > PROBE_COUNT / 3;
}

static int compare_positions(const void *left, const void *right)
{
	const struct file_position *a = left, *b = right;

	return (a->position > b->position) - (a->position < b->position);
}

static int compare_ranks(const void *left, const void *right)
{
	const struct file_position *a = left, *b = right;

	return (a->rank > b->rank) - (a->rank < b->rank);
}

/* Leaves the small files in the order of their ranks. */
static int find_positions(struct pass *pass, struct error *error)
{
	const struct sources *sources = &pass->packer->sources;
	int result = 0;

	pass->files = calloc(pass->count + 1, sizeof(*pass->files));
	if (!pass->files)
		return error_no_memory(error);
	for (size_t rank = 0; rank < pass->count; rank++) {
		uint32_t inode = pass->inodes[rank];

		if (small_size(pass->packer, inode) > 0)
			pass->files[pass->file_count++] = (struct file_position){
				sources->by_inode.items[inode].position, rank, inode};
	}

	/* Asking reads the inodes, which have an order of their own. */
	qsort(pass->files, pass->file_count, sizeof(*pass->files), compare_positions);
	for (size_t i = 0; i < pass->file_count && result == 0; i++) {
		struct source_file file;

		result = source_open(sources, pass->files[i].inode, &file, error);
		if (result == 0)
			find_on_disk(&file, &pass->files[i].position);
		source_close(&file);
	}
	qsort(pass->files, pass->file_count, sizeof(*pass->files), compare_ranks);
	return result;
}

/* Whether reading the files by rank would lose much time to seeks. */
static bool is_scattered(const struct pass *pass)
{
	uint64_t read_bytes = 0, lost_bytes = 0, arm = 0;

	for (size_t i = 0; i < pass->file_count; i++) {
		const struct file_position *file = &pass->files[i];
		uint64_t size = ROUND_UP(small_size(pass->packer, file->inode), 512);

		lost_bytes += MIN(file->position - arm, SEEK_BYTES);
		read_bytes += size;
		arm = file->position + size;
	}
	return lost_bytes > read_bytes / 4;
}

static int plan_bins(struct pass *pass, uint64_t *total_bytes)
{
	uint64_t bin_start = 0, end = 0;

	for (size_t rank = 0; rank < pass->count; rank++) {
		uint64_t size = small_size(pass->packer, pass->inodes[rank]);

		if (rank == 0 || end + size - bin_start > BIN_BYTES) {
			bin_start = end;
			if (array_push(&pass->bins, (struct bin){end, end}) < 0)
				return -ENOMEM;
		}
		pass->offsets[rank] = pass->bins.count - 1;
		end += size;
	}
	*total_bytes = end;
	return 0;
}

/* Call before reading each file: it has the kernel fetch the next ones, so the disk never idles. */
static void read_files_ahead(struct pass *pass)
{
	const struct file_position *files = pass->files;
	size_t end = MIN(pass->file_count, pass->read_count + READAHEAD_FILES);

	while (pass->requested_count < end && pass->requested_bytes < READAHEAD_BYTES) {
		struct source_file file;

		if (source_open(&pass->packer->sources, files[pass->requested_count++].inode, &file,
		                NULL) == 0)
			io_read_ahead(file.fd, file.size, file.offset);
		pass->requested_bytes += file.size;
		source_close(&file);
	}
	pass->requested_bytes -= small_size(pass->packer, files[pass->read_count++].inode);
}

static int copy_to_bin(struct pass *pass, uint32_t rank, void *buffer, struct error *error)
{
	struct bin *bin = &pass->bins.items[pass->offsets[rank]];
	struct source_file file;

	read_files_ahead(pass);

	int result = source_open(&pass->packer->sources, pass->inodes[rank], &file, error);

	if (result == 0)
		result = source_read(&file, 0, buffer, file.size, error);

	/* The bins have more use for that memory: what stays in it need not be read back. */
	posix_fadvise(file.fd, file.offset, file.size, POSIX_FADV_DONTNEED);
	source_close(&file);
	if (result < 0)
		return result;
	result = io_write_at(pass->fd, buffer, file.size, bin->end);
	if (result < 0)
		return spool_failed(pass->packer->temp_dir, result, error);
	pass->offsets[rank] = bin->end;
	bin->end += file.size;
	progress_add(pass->packer->progress, 1, file.size);
	return 0;
}

static int open_bins(struct pass *pass, uint64_t bytes, struct error *error)
{
	if (bytes <= pass->memory_bytes)
		pass->fd = memfd_create("stridefs-staging", MFD_CLOEXEC);
	if (pass->fd >= 0)
		return 0;
	pass->fd = spool_open_temporary(pass->packer->temp_dir, error);
	if (pass->fd < 0)
		return pass->fd;

	/* Only so that each bin lies in one piece: the writes will tell if there is no room. */
	fallocate(pass->fd, 0, 0, bytes);
	return 0;
}

static int fill_bins(struct pass *pass, struct error *error)
{
	AUTO_FREE void *buffer = malloc(SMALL_FILE_BYTES);
	uint64_t bytes;

	pass->offsets = calloc(pass->count + 1, sizeof(*pass->offsets));
	if (!pass->offsets || !buffer || plan_bins(pass, &bytes) < 0)
		return error_no_memory(error);

	int result = open_bins(pass, bytes, error);

	qsort(pass->files, pass->file_count, sizeof(*pass->files), compare_positions);
	progress_phase(pass->packer->progress, "reading", pass->file_count, bytes);
	for (size_t i = 0; i < pass->file_count && result == 0; i++)
		result = copy_to_bin(pass, pass->files[i].rank, buffer, error);
	return result;
}

/* Bins are freed as the image grows, but that may be on the same disk, so half is left. */
static size_t files_of_pass(const struct pass *pass)
{
	struct statvfs space = {0};
	uint64_t bytes = 0;
	size_t taken = 0;

	statvfs(pass->packer->temp_dir, &space);

	uint64_t room = MAX((uint64_t)space.f_bavail * space.f_frsize / 2,
	                    MAX(pass->memory_bytes, BIN_BYTES));

	while (taken < MIN(pass->count, PASS_FILES) &&
	       (bytes += small_size(pass->packer, pass->inodes[taken])) <= room)
		taken++;
	return taken;
}

/* Cuts the pass down to as many files as it can take, and fills the bins if that pays. */
static int sweep(struct pass *pass, struct error *error)
{
	struct packer *packer = pass->packer;
	bool always = packer->options->disk_order == DISK_ORDER_ALWAYS;

	if (!packer->options->temp_dir)
		pass->memory_bytes = memory_measure().available_bytes / MEMORY_DIVISOR;
	pass->count = files_of_pass(pass);
	if (!always && !positions_matter(&packer->sources, pass->inodes, pass->count))
		return 0;

	int result = find_positions(pass, error);

	return result == 0 && (always || is_scattered(pass)) ? fill_bins(pass, error) : result;
}

static void read_bin_ahead(const struct pass *pass, size_t number)
{
	if (number < pass->bins.count) {
		const struct bin *bin = &pass->bins.items[number];

		io_read_ahead(pass->fd, bin->end - bin->start, bin->start);
	}
}

/* The bin after it is fetched while this one goes into the image. */
static void enter_next_bin(struct pass *pass)
{
	size_t number = pass->entered_bins++;

	if (number == 0) {
		read_bin_ahead(pass, 0);
	} else {
		const struct bin *used = &pass->bins.items[number - 1];

		fallocate(pass->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, used->start,
		          used->end - used->start);
	}
	read_bin_ahead(pass, number + 1);
}

static int read_taken(void *context, uint64_t offset, void *buffer, size_t length,
                      struct error *error)
{
	const struct pass *pass = context;
	const struct pack_options *options = pass->packer->options;
	int result = io_read_at(pass->fd, buffer, length, pass->taken_offset + offset);

	if (result < 0)
		return spool_failed(pass->packer->temp_dir, result, error);
	return interrupt_check(options->interrupted, options->image, error);
}

static int store_file(struct pass *pass, size_t rank, struct error *error)
{
	struct packer *packer = pass->packer;
	uint32_t inode = pass->inodes[rank];
	uint64_t small_bytes = small_size(packer, inode);

	if (small_bytes == 0 || pass->fd < 0) {
		if (small_bytes > 0 && pass->files)
			read_files_ahead(pass);
		return data_add_source(packer->data, inode, error);
	}
	pass->taken_offset = pass->offsets[rank];
	if (pass->entered_bins == 0 ||
	    pass->taken_offset >= pass->bins.items[pass->entered_bins - 1].end)
		enter_next_bin(pass);
	progress_add(packer->progress, 0, small_bytes);
	return data_add(packer->data, inode, &(struct data_reader){read_taken, pass}, error);
}

int ingest_files(struct packer *packer, const struct order *order, struct error *error)
{
	uint64_t bytes_left = order->bytes;
	int result = spool_flush(&packer->sources.spool, error);

	for (size_t done = 0; done < order->inodes.count && result == 0;) {
		size_t files_left = order->inodes.count - done;
		struct pass pass = {packer, order->inodes.items + done, files_left, .fd = -1};

		if (packer->options->disk_order != DISK_ORDER_NEVER && !packer->sources.bucket)
			result = sweep(&pass, error);
		if (pass.files || done == 0)
			progress_phase(packer->progress, "packing", files_left, bytes_left);
		for (size_t rank = 0; rank < pass.count && result == 0; rank++) {
			result = store_file(&pass, rank, error);
			progress_add(packer->progress, 1, 0);
			bytes_left -= packer->tree.inodes.items[pass.inodes[rank]].size;
		}
		done += pass.count;
		cleanup_descriptor(&pass.fd);
		free(pass.files);
		free(pass.bins.items);
		free(pass.offsets);
	}
	return result;
}
