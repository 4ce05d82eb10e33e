#include "source/loose.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "base/io.h"
#include "base/log.h"
#include "base/memory.h"
#include "pack/listing.h"
#include "pack/spool.h"
#include "store/disk_cache/cache_folder.h"
#include "store/disk_cache/cache_format.h"
#include "store/loose_store.h"

/* A larger index lies in a file, of which the budget holds what it can. */
#define MEMORY_PER_INDEX_IN_MEMORY 16

/* The file that has the index. */
struct listing {
	struct cache_folder *folder; /* where it is kept; NULL if it is not */
	char name[NAME_MAX + 1], draft_name[NAME_MAX + 1];
	uint64_t memory_bytes;
	const atomic_int *abandoned;
	int fd;
	bool is_in_memory;
};

static void listing_release(struct listing *listing)
{
	if (listing->draft_name[0])
		cache_folder_remove(listing->folder, listing->draft_name);
	cleanup_descriptor(&listing->fd);
	cache_folder_close(listing->folder);
}

static int open_output(void *context, uint64_t bytes, struct error *error)
{
	struct listing *listing = context;

	if (listing->folder) {
		listing->fd = cache_folder_draft(listing->folder, bytes, listing->draft_name);
		if (listing->fd >= 0)
			return listing->fd;
		/* An older listing must not come back in its place. */
		cache_folder_remove(listing->folder, listing->name);
		listing->draft_name[0] = '\0';
		log_warning("the listing cannot be kept in cache_dir: %s", strerror(-listing->fd));
	}
	listing->is_in_memory = bytes <= listing->memory_bytes / MEMORY_PER_INDEX_IN_MEMORY;
	if (!listing->is_in_memory)
		return listing->fd = spool_open_temporary(spool_usual_folder(), error);
	listing->fd = memfd_create("stridefs-index", MFD_CLOEXEC);
	return listing->fd < 0 ? error_set(error, -errno, "cannot keep the listing") : listing->fd;
}

static int open_index(const struct listing *listing, struct image *image, struct error *error)
{
	if (listing->is_in_memory)
		return index_open_memory(listing->fd, &image->index, error);

	int status = store_open(io_path(listing->fd).text, &(struct store_options){0},
	                        &image->index_store, error);

	if (status < 0)
		return status;
	store_rename(image->index_store, "the listing, which -o relist makes anew");
	return index_open(image->index_store, &image->index, error);
}

static void tell_age(const char *name, time_t listed_time)
{
	static const struct {
		const char *name;
		time_t seconds;
	} units[] = {{"days", 86400}, {"hours", 3600}, {"minutes", 60}, {"seconds", 1}};
	time_t age = MAX(time(NULL) - listed_time, 0);
	size_t unit = 0;

	while (unit + 1 < ARRAY_SIZE(units) && age < 2 * units[unit].seconds)
		unit++;
	log_notice("%s is shown as it was listed %jd %s ago; -o relist lists it again", name,
	           (intmax_t)(age / units[unit].seconds), units[unit].name);
}

/* One that is damaged, or of a later release, is as good as none. */
static bool open_kept(struct listing *listing, struct image *image)
{
	listing->fd = cache_folder_use(listing->folder, listing->name, false);
	if (listing->fd >= 0 && open_index(listing, image, NULL) == 0 &&
	    index_summary(image->index)->is_loose)
		return true;
	index_close(TAKE(image->index));
	store_close(TAKE(image->index_store));
	close(take_descriptor(&listing->fd));
	return false;
}

static int list(struct listing *listing, struct file_set *files, struct image *image,
                struct error *error)
{
	int status =
		listing_write(&(struct listing_options){files, listing->memory_bytes,
	                                                listing->abandoned, listing, open_output},
	                      error);

	malloc_trim(0);
	if (status == 0 && listing->draft_name[0] && fsync(listing->fd) == 0)
		cache_folder_rename(listing->folder, listing->draft_name, listing->name);
	return status ?: open_index(listing, image, error);
}

static int find_file(void *index, uint64_t offset, struct placed_loose_file *found)
{
	uint32_t low = 0, high = index_summary(index)->disk_order_count - 1;
	struct loose_place place = {0};
	struct node file = {0};

	for (;;) {
		uint32_t rank = low + (high - low) / 2;
		int status =
			index_file_on_disk(index, rank, &file) ?: index_place(index, &file, &place);

		if (status < 0)
			return status;
		if (place.offset + file.size <= offset && low == high)
			return -EIO;
		if (place.offset + file.size <= offset)
			low = rank + 1;
		else if (place.offset > offset && low < high)
			high = rank;
		else
			break;
	}
	found->start = place.offset;
	found->file = (struct loose_file){found->path, file.size, place.stamp};
	return index_path(index, file.number, found->path);
}

int loose_open(const char *location, const struct source_options *options, bool holds_changes,
               struct image **out, struct error *error)
{
	__attribute__((cleanup(listing_release))) struct listing listing = {
		.memory_bytes = options->memory_bytes ?: memory_measure().available_bytes,
		.abandoned = options->abandoned,
		.fd = -1};
	const struct store_options *store = &options->store;
	AUTO(image) image = calloc(1, sizeof(*image));
	AUTO(file_set) files = NULL;
	int status = image ? file_set_open(location, store, &files, error) : error_no_memory(error);

	if (status < 0)
		return status;
	files->holds_changes = holds_changes;
	image->stamp = file_set_fingerprint(files);
	snprintf(listing.name, sizeof(listing.name), LISTING_NAME_FORMAT, files->identity);
	/* If this fails, the disk cache will say why. */
	if (store->cache_dir)
		cache_folder_open(store->cache_dir, store->cache_bytes, &listing.folder, NULL);
	if (listing.folder && !options->relists && open_kept(&listing, image))
		tell_age(files->name, index_summary(image->index)->listed_time);
	else if ((status = list(&listing, files, image, error)) < 0)
		return status;

	const struct index_summary *summary = index_summary(image->index);
	/* Its lock keeps the disk cache from evicting the listing. */
	struct loose_layout layout = {summary->data_end, take_descriptor(&listing.fd), image->index,
	                              find_file};

	status = loose_store_open(TAKE(files), layout, store, &image->store, error)
	                 ?: store_attach_disk_cache(image->store, summary->identity, error);
	if (status == 0)
		*out = TAKE(image);
	return status;
}
