#include "pack/positions.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/clock.h"

#define PROBE_COUNT 15
/* Slower than any SSD, and faster than half a turn of any platter. */
#define SEEK_NS (2 * NS_PER_MS)
/* What a hard disk could have read in the time of one seek. */
#define SEEK_BYTES (3 * MIB / 2)

/* Leaves *@position alone if the file system does not tell. */
static bool find_on_disk(const struct source_file *file, uint64_t *position)
{
	union {
		struct fiemap map;
		uint8_t room[sizeof(struct fiemap) + sizeof(struct fiemap_extent)];
	} request = {.room = {0}};
	const struct fiemap_extent *extent = request.map.fm_extents;

	request.map.fm_start = file->offset;
	request.map.fm_length = file->size;
	request.map.fm_extent_count = 1;
	if (ioctl(file->fd, FS_IOC_FIEMAP, &request) < 0)
		return false;
	*position = extent->fe_physical + (file->offset - MIN(extent->fe_logical, file->offset));
	return true;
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

bool positions_matter(const struct sources *sources, const uint32_t *inodes, size_t count)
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

void positions_sort(struct positions *positions)
{
	qsort(positions->files, positions->count, sizeof(*positions->files), compare_positions);
}

int positions_find(struct positions *positions, const struct sources *sources,
                   const uint32_t *inodes, size_t count, struct error *error)
{
	int result = 0;

	*positions = (struct positions){sources, calloc(count, sizeof(*positions->files)), 0};
	if (!positions->files)
		return error_no_memory(error);
	for (size_t rank = 0; rank < count; rank++)
		if (sources->tree->inodes.items[inodes[rank]].size <= SMALL_FILE_BYTES)
			positions->files[positions->count++] = (struct file_position){
				sources->by_inode.items[inodes[rank]].position, rank, inodes[rank]};

	/* Asking reads the inodes, which have an order of their own. */
	positions_sort(positions);
	for (size_t i = 0; i < positions->count && result == 0; i++) {
		struct source_file file;

		result = source_open(sources, positions->files[i].inode, &file, error);
		if (result == 0)
			find_on_disk(&file, &positions->files[i].position);
		source_close(&file);
	}
	qsort(positions->files, positions->count, sizeof(*positions->files), compare_ranks);
	return result;
}

bool positions_are_scattered(const struct positions *positions)
{
	uint64_t read_bytes = 0, lost_bytes = 0, arm = 0;

	for (size_t i = 0; i < positions->count; i++) {
		const struct file_position *file = &positions->files[i];
		uint64_t size = positions->sources->tree->inodes.items[file->inode].size;

		size = ROUND_UP(size, 512);
		lost_bytes += MIN(file->position - arm, SEEK_BYTES);
		read_bytes += size;
		arm = file->position + size;
	}
	return lost_bytes > read_bytes / 4;
}
