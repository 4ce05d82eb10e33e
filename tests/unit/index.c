#include <fcntl.h>
#include <pthread.h>

#include "base/io.h"
#include "image/disk_order.h"
#include "image/image.h"
#include "tests/unit/fake_index.h"

#define PATH_BYTES 32

struct opened {
	struct store *store;
	struct index *index;
};

static void path_of(uint32_t number, char path[PATH_BYTES])
{
	snprintf(path, PATH_BYTES, "flat/sample_%09u.jpg", number);
}

/* One folder of @count files, of which number k has k % 1000 + 1 bytes. */
static void write_flat(uint32_t count)
{
	AUTO_FREE char *paths = calloc(count, PATH_BYTES);
	AUTO_FREE struct fake_file *files = calloc(count, sizeof(*files));
	AUTO_CLOSE int fd = open("index", O_WRONLY | O_CREAT | O_TRUNC, 0600);

	CHECK(paths && files);
	for (uint32_t i = 0; i < count; i++) {
		path_of(i, paths + (size_t)i * PATH_BYTES);
		files[i] = (struct fake_file){paths + (size_t)i * PATH_BYTES, .size = i % 1000 + 1};
	}
	fake_index_write(files, count, fd);
}

static void close_opened(struct opened *opened)
{
	index_close(opened->index);
	store_close(opened->store);
}
#define AUTO_OPENED __attribute__((cleanup(close_opened))) struct opened

static struct opened open_flat(uint32_t count)
{
	struct opened opened;

	write_flat(count);
	CHECK(store_open("index", &(struct store_options){0}, &opened.store, NULL) == 0);
	CHECK(index_open(opened.store, &opened.index, NULL) == 0);
	return opened;
}

/* What was asked of the store, wherever it found it. */
static uint64_t bytes_read(const struct opened *opened)
{
	struct store_counters counters;

	store_count(opened->store, &counters);
	return counters.bytes + counters.page_cache_bytes;
}

static void check_file(struct index *index, uint32_t number)
{
	char path[PATH_BYTES];
	struct block block;
	struct node file;

	path_of(number, path);
	CHECK(index_resolve(index, path, &file) == 0 && file.size == number % 1000 + 1);
	CHECK(index_block(index, &file, 0, &block) == 0 && block.stored_bytes == file.size);
}

/* Returns how many of its steps went to the store. */
static uint32_t scan_all(struct opened *opened, uint64_t limit_bytes)
{
	uint32_t misses = 0;

	index_set_memory_limit(opened->index, limit_bytes);
	for (uint32_t rank = 0; rank < index_summary(opened->index)->disk_order_count; rank++) {
		uint64_t before = bytes_read(opened);
		char name[MAX_NAME_BYTES + 1];
		struct block block;
		struct node file;

		CHECK(index_file_on_disk(opened->index, rank, &file) == 0);
		CHECK(index_name(opened->index, &file, name) == 0);
		CHECK(index_block(opened->index, &file, 0, &block) == 0);
		CHECK(index_memory_bytes(opened->index) <= limit_bytes);
		misses += bytes_read(opened) != before;
	}
	return misses;
}

static void a_small_index_comes_at_its_first_miss(void)
{
	AUTO_OPENED opened = open_flat(20000);

	CHECK(bytes_read(&opened) == FOOTER_BYTES);
	CHECK(scan_all(&opened, 16 * MIB) == 1);
	CHECK(bytes_read(&opened) == index_summary(opened.index)->index_bytes);
}

static void a_lookup_in_a_large_index_reads_little(void)
{
	AUTO_OPENED opened = open_flat(300000);

	check_file(opened.index, 123456);
	CHECK(index_summary(opened.index)->index_bytes > 24 * MIB);
	CHECK(bytes_read(&opened) < MIB);
}

static void a_scan_beyond_the_limit_takes_few_requests_and_reads_once(void)
{
	AUTO_OPENED opened = open_flat(300000);
	uint64_t index_bytes = index_summary(opened.index)->index_bytes;

	CHECK(scan_all(&opened, 16 * MIB) < 16 + index_bytes / (2 * MIB));
	CHECK(bytes_read(&opened) < index_bytes * 5 / 4);
}

static void preload_stops_at_the_limit(void)
{
	AUTO_OPENED opened = open_flat(100000);

	index_set_memory_limit(opened.index, 2 * MIB);
	CHECK(index_preload(opened.index) == 0);
	CHECK(bytes_read(&opened) > MIB && bytes_read(&opened) <= 2 * MIB);
	index_set_memory_limit(opened.index, 64 * MIB);
	CHECK(index_preload(opened.index) == 0);
	CHECK(scan_all(&opened, 64 * MIB) == 0);
}

static uint64_t resident_bytes(void)
{
	FILE *statm = fopen("/proc/self/statm", "r");
	char line[128];

	CHECK(statm && fgets(line, sizeof(line), statm) && fclose(statm) == 0);
	return strtoull(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* A sanitizer's allocator holds on to what is freed. */
extern size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static void a_lower_limit_gives_memory_back(void)
{
	AUTO_OPENED opened = open_flat(300000);
	uint64_t (*measure)(void) = __sanitizer_get_current_allocated_bytes
	                                    ? __sanitizer_get_current_allocated_bytes
	                                    : resident_bytes;

	index_set_memory_limit(opened.index, 64 * MIB);
	CHECK(index_preload(opened.index) == 0);

	uint64_t before = measure();

	index_set_memory_limit(opened.index, MIB);
	CHECK(index_memory_bytes(opened.index) <= MIB);
	CHECK(measure() + 20 * MIB < before);
	check_file(opened.index, 7);
}

static void *look_up_at_random(void *index)
{
	uint64_t seed = gettid() % 2;

	for (int i = 0; i < 500; i++)
		check_file(index, test_random(&seed) % index_summary(index)->file_count);
	return NULL;
}

static void run_threads(struct index *index, bool squeeze)
{
	pthread_t threads[6];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(pthread_create(&threads[i], NULL, look_up_at_random, index) == 0);
	for (uint64_t step = 0; squeeze && step <= 200; step++) {
		index_set_memory_limit(index, step % 4 * MIB);
		usleep(200);
	}
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
}

static void threads_fetch_no_page_twice(void)
{
	AUTO_OPENED opened = open_flat(100000);

	run_threads(opened.index, false);
	CHECK(bytes_read(&opened) <= index_memory_bytes(opened.index) + FOOTER_BYTES);
}

static void threads_read_right_while_pages_are_evicted(void)
{
	AUTO_OPENED opened = open_flat(30000);

	run_threads(opened.index, true);
	CHECK(bytes_read(&opened) > index_summary(opened.index)->index_bytes);
}

static void a_damaged_page_is_fetched_once_more_and_no_further(void)
{
	AUTO_OPENED opened = open_flat(2000);
	AUTO_CLOSE int fd = open("index", O_WRONLY);
	uint32_t victim = 5 * INDEX_PAYLOAD_BYTES / 2 / sizeof(struct disk_node);
	struct node node;

	close_opened(&opened);
	CHECK(io_write_at(fd, "damage", 6, 2 * INDEX_PAGE_BYTES) == 0);
	CHECK(store_open("index", &(struct store_options){0}, &opened.store, NULL) == 0);
	CHECK(index_open(opened.store, &opened.index, NULL) == 0);
	for (int i = 0; i < 3; i++)
		CHECK(index_node(opened.index, victim, &node) == -EIO);
	CHECK(index_node(opened.index, 1999, &node) == 0);
	CHECK(bytes_read(&opened) == index_summary(opened.index)->index_bytes + INDEX_PAGE_BYTES);
}

static void descendants_are_the_paths_below_a_folder(void)
{
	static char paths[400][PATH_BYTES];
	struct fake_file files[400];
	uint64_t seed = 5;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		int length = 0;

		for (int depth = test_random(&seed) % 6; depth > 0; depth--)
			length += sprintf(paths[i] + length, "%d/", (int)(test_random(&seed) % 3));
		sprintf(paths[i] + length, "%zu.x", i);
		files[i] = (struct fake_file){.path = paths[i]};
	}

	AUTO(index) index = fake_index(files, ARRAY_SIZE(files));
	uint32_t count = index_summary(index)->node_count;

	for (uint32_t number = 1; number < count; number++) {
		char prefix[PATH_MAX], path[PATH_MAX];
		uint32_t first, end;
		struct node folder;

		CHECK(index_path(index, number, prefix) == 0);
		CHECK(index_resolve(index, prefix, &folder) == 0 && folder.number == number);
		if (index_descendants(index, &folder, &first, &end) == -ENOTDIR)
			continue;
		for (uint32_t other = 1; other < count; other++) {
			size_t length = strlen(prefix);

			CHECK(index_path(index, other, path) == 0);
			CHECK((strncmp(path, prefix, length) == 0 && path[length] == '/') ==
			      (other >= first && other < end));
		}
	}
}

/* The sizes and the paths grow along the way, so that some batches outgrow their memory. */
static void batches_give_each_file_once_in_the_order_of_the_disk(void)
{
	static char paths[6000][PATH_BYTES + 200];
	static struct fake_file files[ARRAY_SIZE(paths)];
	uint64_t seed = 9;

	for (int i = 0; i < (int)ARRAY_SIZE(files); i++) {
		sprintf(paths[i], "%d/%0*d", (int)(test_random(&seed) % 50), i / 30, i);
		files[i] = (struct fake_file){paths[i],
		                              .size = 1 + test_random(&seed) % (1 + i * KIB)};
	}

	AUTO(index) index = fake_index(files, ARRAY_SIZE(files));
	struct disk_order *order = disk_order_new(index, MIB, true);

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		const struct listed_file *file = disk_order_next(order);
		struct block block;

		CHECK(file && strcmp(file->path, paths[i]) == 0 &&
		      file->node.size == files[i].size);
		CHECK(file->block_count == MIN(node_block_count(&file->node), MAX_LISTED_BLOCKS));
		CHECK(index_block(index, &file->node, file->block_count - 1, &block) == 0);
		CHECK(block.offset == file->blocks[file->block_count - 1].offset);
	}
	CHECK(!disk_order_next(order));
	disk_order_free(order);
}

static void links_are_followed_inside_the_tree_only(void)
{
	static const struct fake_file files[] = {
		{"a/b/file", .size = 7},          {"a/up", .target = "../a/b"},
		{"chain", .target = "a/up/file"}, {"loop", .target = "loop"},
		{"absolute", .target = "/a"},     {"out", .target = "a/../.."},
	};
	AUTO(index) index = fake_index(files, ARRAY_SIZE(files));
	struct node node;

	CHECK(index_resolve(index, "chain", &node) == 0 && node.size == 7);
	CHECK(index_resolve(index, "a/up/../b/file", &node) == 0 && node.size == 7);
	CHECK(index_resolve(index, "chain/", &node) == -ENOTDIR);
	CHECK(index_resolve(index, "a/missing", &node) == -ENOENT);
	CHECK(index_resolve(index, "loop", &node) == -ELOOP);
	CHECK(index_resolve(index, "absolute", &node) == -EXDEV);
	CHECK(index_resolve(index, "out", &node) == -EXDEV);
}

static void the_suffix_goes_before_a_query_string(void)
{
	static const char *const cases[][2] = {
		{"https://host/a.sqfs?x=1#y", "https://host/a.sqfs.stridefs-index?x=1#y"},
		{"s3://bucket/what?.sqfs", "s3://bucket/what?.sqfs.stridefs-index"},
		{"take#2.sqfs", "take#2.sqfs.stridefs-index"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *location = image_index_location(cases[i][0]);

		CHECK(location && strcmp(location, cases[i][1]) == 0);
	}
}

TEST_MAIN(CASE(a_small_index_comes_at_its_first_miss), CASE(a_lookup_in_a_large_index_reads_little),
          CASE(a_scan_beyond_the_limit_takes_few_requests_and_reads_once),
          CASE(preload_stops_at_the_limit), CASE(a_lower_limit_gives_memory_back),
          CASE(threads_fetch_no_page_twice), CASE(threads_read_right_while_pages_are_evicted),
          CASE(a_damaged_page_is_fetched_once_more_and_no_further),
          CASE(descendants_are_the_paths_below_a_folder),
          CASE(batches_give_each_file_once_in_the_order_of_the_disk),
          CASE(links_are_followed_inside_the_tree_only),
          CASE(the_suffix_goes_before_a_query_string))
