/*
 * An image in a regular file or on a block device. Ranges that the page cache holds are copied
 * from it by the workers. The rest is read directly: by the ring, or else by the workers too.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <semaphore.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "store/backend.h"
#include "store/page_cache.h"
#include "store/ring.h"

#define SECTOR_BYTES STORE_ALIGNMENT
#define SEQUENCED_BYTES MIB
/* Faster than any device, so that the head start holds none back. */
#define QUEUED_BYTES_PER_US 16000

struct file_read {
	struct store_request *request;
	struct ring_read range; /* whole sectors, and what is still to be read of them */
	struct job job;
	bool is_buffered;
	int status;

	/* Under the seam's lock. */
	unsigned awaited_count;     /* this read itself, and the one that it borrows from */
	struct file_read *borrower; /* of our last sector */
};

/*
 * Consecutive requests share a sector. Reading it twice would send a disk's arm backwards, so the
 * later request borrows it from the earlier one.
 */
struct seam {
	pthread_mutex_t lock;
	uint64_t end;             /* of the latest read from the device; 0 if it has none to lend */
	struct file_read *lender; /* that read, while it is in flight */
	uint8_t sector[SECTOR_BYTES]; /* its last sector, afterwards */
};

struct file_store {
	struct store store;
	int fd;
	int direct_fd;
	atomic_bool direct_works;
	struct page_cache *page_cache;
	struct ring *ring;
	struct workers
		*sequencer; /* without a ring: one thread, which starts direct reads in turn */
	sem_t started;
	struct seam seam;
	_Atomic uint64_t requests, bytes, page_cache_bytes;
};

static struct file_store *file_of(struct store *store)
{
	return CONTAINER_OF(store, struct file_store, store);
}

static uint64_t end_of(const struct store_request *request)
{
	return request->offset + request->length;
}

static void finish_read(struct file_read *read)
{
	struct store_request *request = read->request;
	struct file_store *file = file_of(request->store);
	int status = read->status;

	free(read);
	if (status == -ENODATA)
		status = error_say(&request->error, -EIO, "%s was truncated while in use",
		                   file->store.name);
	else if (status < 0)
		status = error_set(&request->error, status, "cannot read %s at offset %" PRIu64,
		                   file->store.name, request->offset);
	else if (request->flags & STORE_SOLE_COPY)
		page_cache_release(file->page_cache, request->offset, request->length);
	store_finish(request, status);
}

static void seam_borrow(struct seam *seam, struct file_read *read)
{
	struct ring_read *range = &read->range;

	if (range->offset + SECTOR_BYTES == seam->end && range->length > SECTOR_BYTES &&
	    !(read->request->flags & STORE_FRESH)) {
		if (seam->lender) {
			seam->lender->borrower = read;
			read->awaited_count++;
		} else {
			memcpy(range->buffer, seam->sector, SECTOR_BYTES);
		}
		range->buffer = (uint8_t *)range->buffer + SECTOR_BYTES;
		range->offset += SECTOR_BYTES;
		range->length -= SECTOR_BYTES;
	}
	seam->end = range->offset + range->length;
	seam->lender = read;
}

static void read_in_worker(struct job *job);

static void restart_read(struct file_read *read)
{
	struct store_request *request = read->request;

	read->awaited_count = 1;
	read->range.buffer = request->buffer;
	read->range.offset = ROUND_DOWN(request->offset, SECTOR_BYTES);
	read->range.length = ROUND_UP(end_of(request), SECTOR_BYTES) - read->range.offset;
}

/* The borrower of a read that failed starts again by itself. */
static void conclude_read(struct file_read *read)
{
	if (read->status != -EAGAIN) {
		finish_read(read);
		return;
	}
	read->status = 0;
	restart_read(read);
	workers_post(read->request->store->workers, &read->job, read_in_worker);
}

static void end_read(struct file_read *read, int status)
{
	struct store_request *request = read->request;
	struct seam *seam = &file_of(request->store)->seam;
	const uint8_t *last_sector = request->buffer +
	                             ROUND_DOWN(end_of(request) - 1, SECTOR_BYTES) -
	                             ROUND_DOWN(request->offset, SECTOR_BYTES);
	bool can_lend = status == 0 && read->range.length == 0;

	pthread_mutex_lock(&seam->lock);
	struct file_read *borrower = TAKE(read->borrower);

	if (seam->lender == read) {
		seam->lender = NULL;
		if (can_lend)
			memcpy(seam->sector, last_sector, SECTOR_BYTES);
		else
			seam->end = 0;
	}
	if (borrower && can_lend)
		memcpy(borrower->request->buffer, last_sector, SECTOR_BYTES);
	else if (borrower && borrower->status == 0)
		borrower->status = -EAGAIN;
	if (status < 0)
		read->status = status;

	bool is_complete = --read->awaited_count == 0;
	bool borrower_is_complete = borrower && --borrower->awaited_count == 0;

	pthread_mutex_unlock(&seam->lock);
	if (is_complete)
		conclude_read(read);
	if (borrower_is_complete)
		conclude_read(borrower);
}

/* Takes the result of one read. Returns 1 if another is called for, else the outcome. */
static int advance_read(struct file_read *read, int64_t result)
{
	struct ring_read *range = &read->range;

	if (result == -EINVAL && !read->is_buffered) {
		file_of(read->request->store)->direct_works = false;
		read->is_buffered = true;
		return 1;
	}
	if (result <= 0)
		return result < 0 ? result : -ENODATA;
	range->buffer = (uint8_t *)range->buffer + result;
	range->offset += result;
	range->length -= result;
	read->is_buffered |= result % SECTOR_BYTES != 0;
	return range->offset < end_of(read->request);
}

static int64_t read_once(struct file_store *file, const struct file_read *read)
{
	const struct ring_read *range = &read->range;
	size_t resident_bytes = 0;
	int64_t result;

	if (read->is_buffered) {
		if (read->request->flags & STORE_FRESH)
			page_cache_drop(file->page_cache, range->offset, range->length);
		result = page_cache_read(file->page_cache, range->buffer, range->length,
		                         range->offset, &resident_bytes);
	} else {
		result = pread(file->direct_fd, range->buffer, range->length, range->offset);
		result = result < 0 ? -errno : result;
	}
	file->page_cache_bytes += resident_bytes;
	read->request->was_cached = result <= (int64_t)resident_bytes;
	if (!read->request->was_cached) {
		file->requests++;
		file->bytes += result - resident_bytes;
	}
	return result;
}

static void read_in_worker(struct job *job)
{
	struct file_read *read = CONTAINER_OF(job, struct file_read, job);
	int status;

	do
		status = advance_read(read, read_once(file_of(read->request->store), read));
	while (status > 0);
	end_read(read, status);
}

static void announce_and_read(struct job *job)
{
	const struct file_read *read = CONTAINER_OF(job, struct file_read, job);

	sem_post(&file_of(read->request->store)->started);
	read_in_worker(job);
}

/*
 * A large pread() reaches the device in pieces, as its buffer's pages are faulted in, and the
 * pieces of two would mingle. So each gets its pages first, and then a head start.
 */
static void sequence_read(struct job *job)
{
	const struct file_read *read = CONTAINER_OF(job, struct file_read, job);
	struct file_store *file = file_of(read->request->store);
	size_t length = read->range.length;

	if (length < SEQUENCED_BYTES) {
		workers_post(file->store.workers, job, read_in_worker);
		return;
	}
	for (size_t at = 0; at < length; at += SECTOR_BYTES)
		((volatile uint8_t *)read->range.buffer)[at] = 0;
	workers_post(file->store.workers, job, announce_and_read);
	TEMP_FAILURE_RETRY(sem_wait(&file->started));
	usleep(length / QUEUED_BYTES_PER_US);
}

static void ring_read_done(struct ring_read *range, int result)
{
	struct file_read *read = CONTAINER_OF(range, struct file_read, range);
	struct file_store *file = file_of(read->request->store);
	/* Any error but the disk's may be the ring's own, so pread() gets the last word. */
	int status = result < 0 && result != -EIO ? 1 : advance_read(read, result);

	file->requests++;
	file->bytes += MAX(result, 0);
	if (status > 0)
		workers_post(file->store.workers, &read->job, read_in_worker);
	else
		end_read(read, status);
}

static void file_submit(struct store *store, struct store_request *request)
{
	struct file_store *file = file_of(store);
	struct file_read *read = malloc(sizeof(*read));

	if (!read) {
		store_finish_soon(request, error_no_memory(&request->error));
		return;
	}
	bool try_page_cache =
		!(request->flags & STORE_FRESH) &&
		page_cache_is_worth_trying(file->page_cache, request->offset, request->length);

	*read = (struct file_read){
		.request = request,
		.range = {.fd = file->direct_fd,
	                  .is_in_order = request->flags & STORE_IN_ORDER,
	                  .done = ring_read_done},
		.is_buffered = try_page_cache || !file->direct_works,
	};
	restart_read(read);
	request->data = request->buffer + request->offset % SECTOR_BYTES;

	AUTO_LOCK(&file->seam.lock);
	if (!try_page_cache)
		seam_borrow(&file->seam, read);
	if (read->is_buffered)
		workers_post(store->workers, &read->job, read_in_worker);
	else if (file->ring)
		ring_submit(file->ring, &read->range);
	else
		workers_post(file->sequencer, &read->job, sequence_read);
}

static void file_count(struct store *store, struct store_counters *counters)
{
	const struct file_store *file = file_of(store);

	counters->requests = file->requests;
	counters->bytes = file->bytes;
	counters->page_cache_bytes = file->page_cache_bytes;
}

static void file_close(struct store *store)
{
	struct file_store *file = file_of(store);

	workers_destroy(file->sequencer);
	ring_destroy(file->ring);
	page_cache_destroy(file->page_cache);
	cleanup_descriptor(&file->direct_fd);
	cleanup_descriptor(&file->fd);
}

static int open_descriptors(struct file_store *file, const char *path, struct error *error)
{
	struct stat status;
	off_t size;

	/* Looking first, because opening a pipe would hang. */
	if (stat(path, &status) < 0)
		return error_set(error, -errno, "cannot open %s", path);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return error_say(error, -EINVAL, "%s is %s, not an image", path,
		                 S_ISDIR(status.st_mode) ? "a folder" : "a pipe or the like");
	file->fd = open(path, O_RDONLY | O_CLOEXEC);
	if (file->fd < 0 || (size = lseek(file->fd, 0, SEEK_END)) < 0)
		return error_set(error, -errno, "cannot open %s", path);
	file->store.size = size;
	file->direct_fd = io_reopen(file->fd, O_RDONLY | O_DIRECT);
	file->direct_works = file->direct_fd >= 0;
	return 0;
}

int file_store_open(const char *path, const struct store_options *options, struct store **out,
                    struct error *error)
{
	static const struct store_operations operations = {
		.submit = file_submit,
		.close = file_close,
		.count = file_count,
	};
	struct file_store *file = calloc(1, sizeof(*file));
	int status;

	if (!file)
		return error_no_memory(error);
	struct store *store = *out = &file->store;

	store->operations = &operations;
	store->name = strdup(path);
	file->fd = file->direct_fd = -1;
	pthread_mutex_init(&file->seam.lock, NULL);
	status = store->name ? open_descriptors(file, path, error) : error_no_memory(error);
	if (status < 0)
		return status;

	file->page_cache = page_cache_create(file->fd, store->size);
	if (!file->page_cache)
		return error_no_memory(error);
	if (file->direct_works && !options->no_io_uring)
		file->ring = ring_create();
	sem_init(&file->started, 0, 0);
	if (!file->ring && (status = workers_create(1, &file->sequencer)) < 0)
		return error_set(error, status, "cannot start a thread");
	store->engine = file->ring ? "io_uring" : "pread";
	return 0;
}
