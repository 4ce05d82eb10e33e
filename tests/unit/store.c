/* The file store and the file sink. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "store/sink.h"
#include "store/store.h"
#include "tests/unit/check.h"

#define IMAGE_BYTES (24 * MIB + 1234)

static const struct store_options defaults;
static uint8_t *content;
static struct error error;

static void make_content(void)
{
	uint64_t seed = 1;

	content = malloc(ROUND_UP(IMAGE_BYTES, 8));
	for (size_t i = 0; i < DIVIDE_UP(IMAGE_BYTES, 8); i++)
		((uint64_t *)content)[i] = test_random(&seed);
}

enum temperature {
	COLD,
	WARM
};

static void make_image(enum temperature temperature)
{
	AUTO_CLOSE int fd = open("image", O_RDWR | O_CREAT, 0644);

	make_content();
	CHECK(io_write_at(fd, content, IMAGE_BYTES, 0) == 0 && fsync(fd) == 0);
	if (temperature == COLD)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

static size_t resident_bytes(void)
{
	AUTO_CLOSE int fd = open("image", O_RDONLY);
	static unsigned char pages[IMAGE_BYTES / 4096 + 1];
	void *mapping = mmap(NULL, IMAGE_BYTES, PROT_NONE, MAP_SHARED, fd, 0);
	size_t count = 0;

	CHECK(mincore(mapping, IMAGE_BYTES, pages) == 0 && munmap(mapping, IMAGE_BYTES) == 0);
	for (size_t i = 0; i < sizeof(pages); i++)
		count += pages[i] & 1;
	return count * sysconf(_SC_PAGESIZE);
}

/* Some machines reclaim pages although memory is not short. Only root may lock this many. */
static void *lock_image(void)
{
	AUTO_CLOSE int fd = open("image", O_RDONLY);
	void *mapping = mmap(NULL, IMAGE_BYTES, PROT_READ, MAP_SHARED, fd, 0);

	CHECK(mlock(mapping, IMAGE_BYTES) == 0 || getuid() != 0);
	return mapping;
}

static struct store *open_store(const char *path, const struct store_options *options)
{
	struct store *store;

	CHECK(store_open(path, options, &store, &error) == 0);
	return store;
}

static sem_t free_slots;

static void check_and_free(struct store_request *request)
{
	CHECK(request->status == 0);
	CHECK(memcmp(request->data, content + request->offset, request->length) == 0);
	free(request->buffer);
	free(request);
	sem_post(&free_slots);
}

/* Reads the whole image in consecutive pieces of odd sizes, several at a time. */
static struct store_counters sweep(struct store *store, unsigned flags)
{
	const int depth = 8;
	struct store_counters counters;
	uint64_t seed = 7;

	sem_init(&free_slots, 0, depth);
	for (size_t offset = 0, length; offset < IMAGE_BYTES; offset += length) {
		struct store_request *request = malloc(sizeof(*request));
		void *buffer;

		length = 1 + test_random(&seed) % (test_random(&seed) % 4 ? 900000 : 5000);
		length = MIN(length, IMAGE_BYTES - offset);
		CHECK(posix_memalign(&buffer, STORE_ALIGNMENT, length + 2 * STORE_ALIGNMENT) == 0);
		*request = (struct store_request){
			.offset = offset,
			.length = length,
			.flags = flags,
			.buffer = buffer,
			.done = check_and_free,
		};
		sem_wait(&free_slots);
		store_submit(store, request);
	}
	for (int i = 0; i < depth; i++)
		sem_wait(&free_slots);
	store_count(store, &counters);
	return counters;
}

static void check_cold_sweep(const struct store_options *options, const char *engine)
{
	make_image(COLD);
	AUTO(store) store = open_store("image", options);
	struct store_counters counters = sweep(store, 0);

	CHECK(!engine || strcmp(store_engine(store), engine) == 0);
	CHECK(counters.bytes >= IMAGE_BYTES - 16 * STORE_ALIGNMENT);
	/* Only a piece that lies within one sector reads that sector again. */
	CHECK(counters.bytes <= IMAGE_BYTES + 16 * STORE_ALIGNMENT);
	CHECK(resident_bytes() == 0);
}

/* Makes a system call fail with @code when its third argument has all of @bits. */
static void refuse(unsigned call, unsigned bits, int code)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | code),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {ARRAY_SIZE(filter), filter};

	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void a_cold_image_is_read_once_and_not_cached(void)
{
	check_cold_sweep(&defaults, NULL);
}

static void io_uring_can_be_turned_off(void)
{
	check_cold_sweep(&(struct store_options){.no_io_uring = true}, "pread");
}

static void refused_io_uring_falls_back_to_pread(void)
{
	refuse(SYS_io_uring_setup, 0, EPERM);
	check_cold_sweep(&defaults, "pread");
}

static void refused_direct_io_still_leaves_nothing_cached(void)
{
	refuse(SYS_openat, O_DIRECT, EINVAL);
	check_cold_sweep(&defaults, "pread");
}

static void a_warm_image_spares_the_device_and_stays(void)
{
	make_image(WARM);
	AUTO(store) store = open_store("image", &defaults);
	void *locked = lock_image();
	struct store_counters counters = sweep(store, 0);

	CHECK(counters.bytes == 0 && counters.page_cache_bytes >= IMAGE_BYTES);
	munmap(locked, IMAGE_BYTES);
	sweep(store, 0);
	CHECK(resident_bytes() > IMAGE_BYTES / 10);
}

static void sole_copies_leave_the_page_cache(void)
{
	make_image(WARM);
	AUTO(store) store = open_store("image", &defaults);
	void *locked = lock_image();

	CHECK(sweep(store, STORE_SOLE_COPY).bytes == 0);
	munmap(locked, IMAGE_BYTES);
	sweep(store, STORE_SOLE_COPY);
	CHECK(resident_bytes() < IMAGE_BYTES / 100);
}

static void fresh_reads_go_to_the_device(void)
{
	make_image(WARM);
	AUTO(store) store = open_store("image", &defaults);

	CHECK(sweep(store, STORE_FRESH).bytes >= IMAGE_BYTES);
}

static void a_warm_image_is_noticed_without_mincore(void)
{
	make_image(WARM);
	lock_image();
	refuse(SYS_mincore, 0, EPERM);
	AUTO(store) store = open_store("image", &defaults);

	CHECK(sweep(store, 0).bytes == 0);
}

/* To a stranger, mincore() claims that everything is resident. */
static void a_cold_image_of_another_user_is_not_cached(void)
{
	make_image(COLD);
	CHECK(chmod(".", 0755) == 0);
	CHECK(getuid() != 0 || seteuid(65534) == 0);
	AUTO(store) store = open_store("image", &defaults);

	CHECK(sweep(store, 0).bytes >= IMAGE_BYTES / 2);
	CHECK(seteuid(getuid()) == 0);
	CHECK(resident_bytes() < IMAGE_BYTES / 10);
}

static void a_memfd_is_an_image(void)
{
	AUTO_CLOSE int fd = memfd_create("image", 0);
	char path[32];

	make_content();
	CHECK(io_write_at(fd, content, IMAGE_BYTES, 0) == 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	AUTO(store) store = open_store(path, &defaults);

	CHECK(store_size(store) == IMAGE_BYTES);
	sweep(store, STORE_SOLE_COPY);
	sweep(store, STORE_FRESH);
}

static void truncation_is_an_error_and_never_short_data(void)
{
	char data[10000];

	make_image(COLD);
	AUTO(store) store = open_store("image", &defaults);

	CHECK(store_read(store, IMAGE_BYTES - 5, 6, data, &error) == -EIO);
	CHECK(truncate("image", 5000) == 0);
	CHECK(store_read(store, 100, 4900, data, &error) == 0);
	CHECK(store_read(store, 4500, 5000, data, &error) == -EIO);
	CHECK(store_read(store, 100, 4901, data, &error) == -EIO);
	CHECK(store_read(store, MIB, 1, data, &error) == -EIO &&
	      strstr(error.message, "truncated"));
}

static void a_cancelled_store_refuses_requests(void)
{
	char byte;

	make_image(WARM);
	AUTO(store) store = open_store("image", &defaults);

	store_cancel(store);
	CHECK(store_read(store, 0, 1, &byte, &error) == -ECANCELED);
}

static void folders_and_pipes_are_refused(void)
{
	struct store *store;

	CHECK(store_open(".", &defaults, &store, &error) < 0 && strstr(error.message, "folder"));
	CHECK(mkfifo("pipe", 0600) == 0 && store_open("pipe", &defaults, &store, &error) < 0);
	CHECK(store_open("absent", &defaults, &store, &error) == -ENOENT);
}

static int count_names(void)
{
	DIR *folder = opendir(".");
	int count = -2;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static struct sink *fill_sink(bool replace)
{
	struct sink *sink;
	uint64_t seed = 3;

	CHECK(sink_open("image", &(struct sink_options){.replace = replace}, &sink, &error) == 0);
	CHECK(sink_append(sink, "????", 4, &error) == 0);
	for (size_t offset = 4, length; offset < IMAGE_BYTES; offset += length) {
		length = test_random(&seed) % 100000;
		length = MIN(length, IMAGE_BYTES - offset);
		CHECK(sink_append(sink, content + offset, length, &error) == 0);
	}
	return sink;
}

static void an_image_gets_its_name_only_when_committed(void)
{
	make_content();
	sink_close(fill_sink(false));
	CHECK(count_names() == 0);

	struct sink *first = fill_sink(false), *late = fill_sink(false), *forced = fill_sink(true);

	CHECK(access("image", F_OK) < 0);
	CHECK(sink_commit(first, "old!", 4, &error) == 0);
	CHECK(sink_commit(late, "late", 4, &error) == -EEXIST);
	CHECK(sink_commit(forced, content, 4, &error) == 0);
	sink_close(first);
	sink_close(late);
	sink_close(forced);
	CHECK(count_names() == 1);
	CHECK(sink_open("image", &(struct sink_options){0}, &late, &error) == -EEXIST);

	AUTO(store) store = open_store("image", &defaults);

	CHECK(store_size(store) == IMAGE_BYTES);
	sweep(store, 0);
}

static void the_same_holds_without_nameless_files(void)
{
	refuse(SYS_openat, O_TMPFILE, EOPNOTSUPP);
	an_image_gets_its_name_only_when_committed();
}

TEST_MAIN(CASE(a_cold_image_is_read_once_and_not_cached), CASE(io_uring_can_be_turned_off),
          CASE(refused_io_uring_falls_back_to_pread),
          CASE(refused_direct_io_still_leaves_nothing_cached),
          CASE(a_warm_image_spares_the_device_and_stays), CASE(sole_copies_leave_the_page_cache),
          CASE(fresh_reads_go_to_the_device), CASE(a_warm_image_is_noticed_without_mincore),
          CASE(a_cold_image_of_another_user_is_not_cached), CASE(a_memfd_is_an_image),
          CASE(truncation_is_an_error_and_never_short_data),
          CASE(a_cancelled_store_refuses_requests), CASE(folders_and_pipes_are_refused),
          CASE(an_image_gets_its_name_only_when_committed),
          CASE(the_same_holds_without_nameless_files))
