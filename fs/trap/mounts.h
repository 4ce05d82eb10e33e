/* The datasets that a supervisor serves, each at a folder. Any thread may call. */
#pragma once

#include "fs/trap/copies.h"
#include "fs/trap/skeleton.h"

#define MAX_TRAP_MOUNTS 64

struct trap_mount {
	uint32_t id;
	char folder[PATH_MAX];
	char *location;
	struct dataset *dataset;
	struct copies copies;
	int skeleton_lock;
	int socket; /* for those outside the job, or -1 */
	pthread_t socket_thread;

	/* Under the lock of all mounts. */
	unsigned owners; /* who have added it */
	unsigned users;  /* sets that hold it */
};

struct mount_set {
	size_t count;
	struct trap_mount *items[MAX_TRAP_MOUNTS];
};

/* Those that are served now. They stay open until the release. */
void mounts_hold(struct mount_set *set);
void mounts_release(const struct mount_set *set);

struct read_sink {
	/* Takes @length bytes in @count parts. Gives 0 or a negative errno. */
	int (*take)(void *context, const struct iovec *parts, int count, size_t length);
	void *context;
	bool keeps_them;
};

/* Passes a range of the file, as far as that goes, to @sink. Gives the number of bytes. */
int64_t mount_read(struct trap_mount *mount, struct call *call, const struct node *file,
                   uint64_t offset, uint64_t length, struct read_sink sink);

int mount_control(struct trap_mount *mount, struct control_message *message, uint32_t node,
                  uint64_t handle, pid_t thread);

/* How a dry run names the folder that it holds open. 0 if the descriptor is gone. */
uint64_t mount_folder_handle(pid_t thread, int fd);
