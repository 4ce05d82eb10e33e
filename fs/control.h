/*
 * The control channel: one ioctl on any file or folder of a mount. The kernel thereby finds the
 * daemon, from any container, and admits only those who may read the mount.
 *
 * Without FUSE only the job can make that call. Others connect to a socket that is named after the
 * folder, and send a path from there and then the messages. Each gets an int for its status.
 */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include "base/error.h"
#include "cache/predict/hint_protocol.h"

/* FUSE_SUPER_MAGIC, which the kernel's headers have only from 5.17. Both front ends claim it. */
#define FILE_SYSTEM_TYPE 0x65735546
#define ROOT_INODE 1

enum control_command {
	CONTROL_IDENTIFY = 1,   /* reply: the daemon's pid as a uint32_t */
	CONTROL_STATS_TEXT = 2, /* reply: what `stats` prints */
	CONTROL_STATS_JSON = 3,
	CONTROL_WARM = 4,        /* starts to load the file or folder that is open */
	CONTROL_WARM_STATUS = 5, /* reply: a warm_progress */
	CONTROL_HINT = 6,        /* request and reply: see cache/predict/hint.h */
	CONTROL_COUNTERS = 7,    /* reply: a cache_stats, for the same build of the program */
	CONTROL_DESCRIBE = 8,    /* reply: a mount_description */
	CONTROL_PROBE = 9,       /* fails if the daemon can no longer read its image */
	/*
	 * On a folder: until that is closed, the sender may open only the DRY_RUN_EXEMPT_NODES that
	 * the request names. Reply: the node first refused since it last asked, as a uint32_t. An
	 * empty request changes nothing. -EPERM if the settings forbid dry runs.
	 */
	CONTROL_DRY_RUN = 10,
	CONTROL_SKIP_PARENT = 11, /* the sender's parent only starts processes for its own parent */
};

struct mount_description {
	uint64_t fingerprint; /* of the source */
	bool allow_other;     /* these four as in mount_options */
	bool is_temporary;
	bool removes_folder;
	bool lists_as_source;
};

#define CONTROL_PAYLOAD_BYTES 16360

/* In the host's byte order. The reply overwrites the request. */
struct control_message {
	uint32_t command;
	uint32_t length;
	uint8_t payload[CONTROL_PAYLOAD_BYTES];
};

#define CONTROL_IOCTL _IOWR(0xb9, 1, struct control_message)
static_assert(sizeof(struct control_message) <= _IOC_SIZEMASK, "an ioctl's number holds its size");

#define HINT_BODY_BYTES (CONTROL_PAYLOAD_BYTES - sizeof(struct hint_header))

struct control_message control_hint(enum hint_kind kind, uint64_t loader, const void *body,
                                    size_t length);

/* Of the socket for a folder that is served without FUSE. False if there is no such folder. */
bool control_address(const char *folder, struct sockaddr_un *address);

/* The process at the other end of such a socket. -EACCES for another user, unless one is root. */
pid_t control_peer(int socket);

/* Opens @path for control_call(). Gives -ENOTTY if it is not on a stridefs mount. */
int control_open(const char *path, struct error *error);
int control_call(int fd, struct control_message *message, struct error *error);

/* Opens @path only for the call, so that a caller who keeps asking does not keep the mount busy. */
int control_call_at(const char *path, struct control_message *message, struct error *error);

/* control_call() for a reply of exactly @length bytes, which goes to @reply. */
int control_ask(int fd, struct control_message *message, void *reply, size_t length,
                struct error *error);
