#include "pack/survey.h"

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
static bool find_on_disk(const struct origin_file *file, uint64_t *position)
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
static bool has_to_seek(const struct origins *origins, uint32_t inode)
{
	struct origin_file file;
	uint8_t byte;
	bool is_local = origin_open(origins, inode, &file, NULL) == 0 &&
	                find_on_disk(&file, &(uint64_t){0});
	uint64_t start_ns = clock_now_ns();
	bool is_slow = is_local && origin_read(&file, 0, &byte, 1, NULL) == 0 &&
	               clock_now_ns() - start_ns > SEEK_NS;

	origin_close(&file);
	return is_slow;
}

bool survey_finds_seeks(const struct origins *origins, const uint32_t *inodes, size_t count)
{
	unsigned slow_count = 0;

	if (count < 4 * PROBE_COUNT)
		return false;

	/* Backwards, so that neither the arm nor the kernel's readahead is there already. */
	for (size_t i = PROBE_COUNT; i-- > 0 && slow_count <= PROBE_COUNT / 3;)
		slow_count += has_to_seek(origins, inodes[i * count / PROBE_COUNT]);
	return slow_count > PROBE_COUNT / 3;
}

static int compare_positions(const void *left, const void *right)
{
	const struct surveyed_file *a = left, *b = right;

	return (a->position > b->position) - (a->position < b->position);
}

static int compare_ranks(const void *left, const void *right)
{
	const struct surveyed_file *a = left, *b = right;

	return (a->rank > b->rank) - (a->rank < b->rank);
}

void survey_sort(struct survey *survey)
{
	qsort(survey->files, survey->count, sizeof(*survey->files), compare_positions);
}

int survey_take(struct survey *survey, const struct origins *origins, const uint32_t *inodes,
                size_t count, struct error *error)
{
	int result = 0;

	*survey = (struct survey){origins, calloc(count, sizeof(*survey->files)), 0};
	if (!survey->files)
		return error_no_memory(error);
	for (size_t rank = 0; rank < count; rank++)
		if (origins->tree->inodes.items[inodes[rank]].size <= SMALL_FILE_BYTES)
			survey->files[survey->count++] = (struct surveyed_file){
				origins->by_inode.items[inodes[rank]].position, rank, inodes[rank]};

	/* Asking reads the inodes, which have an order of their own. */
	survey_sort(survey);
	for (size_t i = 0; i < survey->count && result == 0; i++) {
		struct origin_file file;

		result = origin_open(origins, survey->files[i].inode, &file, error);
		if (result == 0)
			find_on_disk(&file, &survey->files[i].position);
		origin_close(&file);
	}
	qsort(survey->files, survey->count, sizeof(*survey->files), compare_ranks);
	return result;
}

bool survey_is_scattered(const struct survey *survey)
{
	uint64_t read_bytes = 0, lost_bytes = 0, arm = 0;

	for (size_t i = 0; i < survey->count; i++) {
		const struct surveyed_file *file = &survey->files[i];
		uint64_t size = survey->origins->tree->inodes.items[file->inode].size;

		size = ROUND_UP(size, 512);
		lost_bytes += MIN(file->position - arm, SEEK_BYTES);
		read_bytes += size;
		arm = file->position + size;
	}
	return lost_bytes > read_bytes / 4;
}
