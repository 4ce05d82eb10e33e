/*
 * The file system keeps the accounts: what a file holds is what it has allocated. Whoever uses a
 * file holds a shared flock on it. So a mount that dies leaves nothing to repair.
 */
#include "store/disk_cache/cache_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "store/disk_cache/cache_format.h"

/* A mount that was stopped while it held the lock must not stop the others. */
#define LOCK_PATIENCE_NS (2 * NS_PER_S)
/* For the blocks that the file system adds to track a file's extents. */
#define MARGIN_BYTES (32 * KIB)
#define FILE_PATTERN "+([0-9a-f])-+([0-9]).v+([0-9])"

struct cache_folder {
	uint64_t limit_bytes;
	pthread_mutex_t lock; /* flock() does not keep one process's threads apart */
	int lock_fd;
	DIR *listing;
};

struct usage {
	uint64_t used_bytes;
	char victim[NAME_MAX + 1]; /* used longest ago of those that nobody uses; or empty */
};

static uint64_t allocated_bytes(const struct stat *status)
{
	return (uint64_t)status->st_blocks * 512;
}

static int open_file(const struct cache_folder *folder, const char *name, int flags)
{
	return openat(dirfd(folder->listing), name, O_RDWR | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
}

static bool is_unused(const struct cache_folder *folder, const char *name)
{
	AUTO_CLOSE int fd = open_file(folder, name, 0);

	return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
}

static struct usage measure_usage(struct cache_folder *folder, bool wants_victim)
{
	struct usage usage = {.used_bytes = MARGIN_BYTES};
	uint64_t victim_ns = UINT64_MAX;
	const struct dirent *entry;
	struct stat status;

	rewinddir(folder->listing);
	while ((entry = readdir(folder->listing))) {
		if (fnmatch(FILE_PATTERN, entry->d_name, FNM_EXTMATCH) != 0 ||
		    fstatat(dirfd(folder->listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) <
		            0)
			continue;
		uint64_t used_ns = status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec;

		/* Left by a mount that was killed, and of no use to anyone. */
		if (strstr(entry->d_name, SCRATCH_SUFFIX))
			used_ns = 0;
		usage.used_bytes += allocated_bytes(&status);
		if (wants_victim && used_ns < victim_ns && is_unused(folder, entry->d_name)) {
			victim_ns = used_ns;
			snprintf(usage.victim, sizeof(usage.victim), "%s", entry->d_name);
		}
	}
	return usage;
}

/* Cuts pages off the file's end. False if that cannot free @wanted_bytes and leave some. */
static bool shorten_file(int fd, uint64_t image_bytes, uint64_t wanted_bytes)
{
	uint64_t pages_offset = cache_pages_offset(image_bytes);
	uint64_t step_bytes = ROUND_UP(wanted_bytes, CACHE_PAGE_BYTES);
	struct stat before, now;

	if (fstat(fd, &before) < 0)
		return false;
	for (now = before; allocated_bytes(&now) + wanted_bytes > allocated_bytes(&before);) {
		if ((uint64_t)now.st_size <= pages_offset + step_bytes)
			return false;
		uint64_t kept_pages = (now.st_size - pages_offset - step_bytes) / CACHE_PAGE_BYTES;
		uint64_t checksums_end = kept_pages * CACHE_CHECKSUM_BYTES;

		if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, checksums_end,
		              pages_offset - checksums_end) < 0 ||
		    ftruncate(fd, pages_offset + kept_pages * CACHE_PAGE_BYTES) < 0 ||
		    fstat(fd, &now) < 0)
			return false;
		step_bytes *= 2; /* the end was full of holes */
	}
	futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim});
	return true;
}

/* A file of another format can only go as a whole. */
static bool evict(struct cache_folder *folder, const char *name, uint64_t wanted_bytes)
{
	AUTO_CLOSE int fd = open_file(folder, name, 0);
	char *suffix;
	uint64_t image_bytes = strtoull(strchr(name, '-') + 1, &suffix, 10);

	return (strcmp(suffix, ".v1") == 0 && shorten_file(fd, image_bytes, wanted_bytes)) ||
	       unlinkat(dirfd(folder->listing), name, 0) == 0;
}

int64_t cache_folder_lock_room(struct cache_folder *folder, uint64_t wanted_bytes)
{
	uint64_t deadline_ns = clock_now_ns() + LOCK_PATIENCE_NS;

	pthread_mutex_lock(&folder->lock);
	while (flock(folder->lock_fd, LOCK_EX | LOCK_NB) < 0) {
		int status = -errno;

		if (status != -EWOULDBLOCK || clock_now_ns() > deadline_ns) {
			pthread_mutex_unlock(&folder->lock);
			return status;
		}
		usleep(200);
	}
	struct usage usage = measure_usage(folder, false);

	while (usage.used_bytes + wanted_bytes > folder->limit_bytes) {
		usage = measure_usage(folder, true);

		int64_t excess_bytes = usage.used_bytes + wanted_bytes - folder->limit_bytes;

		if (excess_bytes <= 0 || !*usage.victim ||
		    !evict(folder, usage.victim, excess_bytes))
			break;
	}
	uint64_t room_bytes = folder->limit_bytes - MIN(folder->limit_bytes, usage.used_bytes);

	return MIN(wanted_bytes, room_bytes);
}

void cache_folder_unlock(struct cache_folder *folder)
{
	flock(folder->lock_fd, LOCK_UN);
	pthread_mutex_unlock(&folder->lock);
}

int cache_folder_use(struct cache_folder *folder, const char *name, bool may_create)
{
	/* Should the bound have been lowered, this file is the last to shrink. */
	utimensat(dirfd(folder->listing), name, NULL, AT_SYMLINK_NOFOLLOW);

	int status = cache_folder_lock_room(folder, 0);

	if (status < 0)
		return status;
	AUTO_CLOSE int fd = open_file(folder, name, may_create ? O_CREAT : 0);

	status = fd < 0 || flock(fd, LOCK_SH | LOCK_NB) < 0 ? -errno : take_descriptor(&fd);
	cache_folder_unlock(folder);
	return status;
}

int cache_folder_draft(struct cache_folder *folder, uint64_t bytes, char name[NAME_MAX + 1])
{
	int64_t room_bytes = cache_folder_lock_room(folder, bytes);
	uint64_t number;

	if (room_bytes < 0)
		return (int)room_bytes;
	cache_folder_unlock(folder);
	if ((uint64_t)room_bytes < bytes)
		return -ENOSPC;
	if (getrandom(&number, sizeof(number), 0) < 0)
		return -errno;
	snprintf(name, NAME_MAX + 1, SCRATCH_NAME_FORMAT, number);
	return cache_folder_use(folder, name, true);
}

void cache_folder_rename(struct cache_folder *folder, const char *name, const char *new_name)
{
	renameat(dirfd(folder->listing), name, dirfd(folder->listing), new_name);
}

void cache_folder_remove(struct cache_folder *folder, const char *name)
{
	unlinkat(dirfd(folder->listing), name, 0);
}

uint64_t cache_folder_limit(const struct cache_folder *folder)
{
	return folder->limit_bytes;
}

/* Each gets its parent's permissions, so that under a shared folder others can use it too. */
static void make_parents(char *path)
{
	struct stat parent = {.st_mode = 0700};

	stat(*path == '/' ? "/" : ".", &parent);
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (mkdir(path, 0700) == 0)
			chmod(path, (parent.st_mode & 07777) | 0700);
		stat(path, &parent);
	}
}

/* cache_dir may well be shared, as /tmp is, so each user has a private folder in it. */
static int open_private_folder(struct cache_folder *folder, char *path, struct error *error)
{
	struct stat attributes;

	make_parents(path);
	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return error_set(error, -errno, "cannot create the disk cache %s", path);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 || fstat(fd, &attributes) < 0)
		return error_set(error, -errno, "cannot open the disk cache %s", path);
	if (attributes.st_uid != geteuid())
		return error_say(error, -EPERM, "the disk cache %s belongs to another user", path);
	if (attributes.st_mode & 077 && fchmod(fd, 0700) < 0)
		return error_set(error, -errno, "cannot make the disk cache %s private", path);
	folder->listing = fdopendir(fd);
	if (!folder->listing)
		return error_no_memory(error);
	take_descriptor(&fd);
	folder->lock_fd = open_file(folder, "lock", O_CREAT);
	return folder->lock_fd < 0 ? error_set(error, -errno, "cannot write in %s", path) : 0;
}

int cache_folder_open(const char *path, uint64_t limit_bytes, struct cache_folder **out,
                      struct error *error)
{
	AUTO_FREE char *private_path = text_format("%s/stridefs-%u", path, geteuid());
	struct cache_folder *folder = private_path ? malloc(sizeof(*folder)) : NULL;
	struct statvfs disk;

	if (!folder)
		return error_no_memory(error);
	*folder = (struct cache_folder){limit_bytes, PTHREAD_MUTEX_INITIALIZER, -1, NULL};

	int status = open_private_folder(folder, private_path, error);

	if (status < 0) {
		cache_folder_close(folder);
		return status;
	}
	if (limit_bytes == 0 && fstatvfs(folder->lock_fd, &disk) == 0)
		folder->limit_bytes = ((uint64_t)disk.f_bavail * disk.f_frsize +
		                       measure_usage(folder, false).used_bytes) /
		                      2;
	*out = folder;
	return 0;
}

void cache_folder_close(struct cache_folder *folder)
{
	if (!folder)
		return;
	cleanup_descriptor(&folder->lock_fd);
	if (folder->listing)
		closedir(folder->listing);
	free(folder);
}
