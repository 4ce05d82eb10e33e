#include "fs/mount_table.h"

#include <dirent.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define MAX_USERS_NAMED 8

int mount_table_resolve(const char *folder, char path[PATH_MAX], struct error *error)
{
	AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);

	ssize_t length = fd < 0 ? -1 : readlink(link, path, PATH_MAX - 1);

	if (length < 0)
		return error_set(error, -errno, "cannot use %s as a mount point", folder);
	path[length] = '\0';
	return 0;
}

char *mount_table_image(const char *path)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	char line[4 * PATH_MAX];
	struct mntent entry;
	char *image = NULL;

	if (!table)
		return NULL;
	while (getmntent_r(table, &entry, line, sizeof(line))) {
		if (strcmp(entry.mnt_dir, path) != 0)
			continue;
		free(image);
		image = strcmp(entry.mnt_type, "fuse.stridefs") == 0 ? strdup(entry.mnt_fsname)
		                                                     : NULL;
	}
	endmntent(table);
	return image;
}

bool mount_table_has(const char *path)
{
	AUTO_FREE char *image = mount_table_image(path);

	return image != NULL;
}

static bool lies_in(const char *inner, const char *path)
{
	size_t length = strlen(path);

	return strncmp(inner, path, length) == 0 && (inner[length] == '/' || !inner[length]);
}

static bool links_into(int folder, const char *name, const char *path)
{
	char target[PATH_MAX] = "";

	return readlinkat(folder, name, target, sizeof(target) - 1) > 0 && lies_in(target, path);
}

static bool has_open(int process, const char *path)
{
	DIR *descriptors = fdopendir(openat(process, "fd", O_RDONLY | O_CLOEXEC));
	bool found = false;

	if (!descriptors)
		return false;
	for (struct dirent *entry; !found && (entry = readdir(descriptors));)
		found = links_into(dirfd(descriptors), entry->d_name, path);
	closedir(descriptors);
	return found;
}

static bool has_mapped(int process, const char *path)
{
	FILE *maps = fdopen(openat(process, "maps", O_RDONLY | O_CLOEXEC), "r");
	char line[PATH_MAX + 128];
	bool found = false;

	if (!maps)
		return false;
	while (!found && fgets(line, sizeof(line), maps))
		found = strchr(line, '/') && lies_in(strchr(line, '/'), path);
	fclose(maps);
	return found;
}

static void name_process(FILE *stream, int process, const char *pid)
{
	AUTO_CLOSE int fd = openat(process, "comm", O_RDONLY | O_CLOEXEC);
	char name[32];
	ssize_t length = fd < 0 ? 0 : read(fd, name, sizeof(name));

	fprintf(stream, "%s%.*s (%s)", ftell(stream) ? ", " : "", (int)MAX(length - 1, 0), name,
	        pid);
}

static void name_users(FILE *stream, DIR *processes, const char *path)
{
	int count = 0;

	for (struct dirent *entry; (entry = readdir(processes));) {
		if (entry->d_name[0] < '1' || entry->d_name[0] > '9')
			continue;

		AUTO_CLOSE int process =
			openat(dirfd(processes), entry->d_name, O_PATH | O_CLOEXEC);

		if ((links_into(process, "cwd", path) || has_open(process, path) ||
		     has_mapped(process, path)) &&
		    ++count <= MAX_USERS_NAMED)
			name_process(stream, process, entry->d_name);
	}
	if (count > MAX_USERS_NAMED)
		fprintf(stream, " and %d more", count - MAX_USERS_NAMED);
}

void mount_table_users(const char *path, char *list, size_t capacity)
{
	DIR *processes = opendir("/proc");
	FILE *stream = fmemopen(list, capacity, "w");

	list[0] = '\0';
	if (processes && stream)
		name_users(stream, processes, path);
	if (processes)
		closedir(processes);
	if (stream)
		fclose(stream);
}
