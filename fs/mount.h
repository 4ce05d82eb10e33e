/* The life of a mount. */
#pragma once

#include <limits.h>

#include "cache/storage_setting.h"
#include "source/source.h"

enum listing_setting {
	LISTING_AUTO,
	LISTING_SORTED,
	LISTING_AS_SOURCE
};
enum fuse_setting {
	FUSE_AUTO,
	FUSE_ALWAYS,
	FUSE_NEVER
};

/* What the settings say about a mount. */
struct mount_options {
	struct source_options source;
	enum storage_setting storage;
	enum fuse_setting fuse;
	enum listing_setting listing;
	bool predict;
	bool allows_dry_runs;
	bool zero_message_open;
	bool allow_other;
	uint32_t uid;
	uint32_t gid;
	const char *log_file;     /* NULL: syslog, or standard error in the foreground */
	const char *trace_file;   /* NULL: accesses are not recorded */
	const char *fuse_options; /* comma-separated, for libfuse; may be NULL */
	bool is_temporary;   /* made by `run`: no signal ends it, and the last run unmounts it */
	bool removes_folder; /* that run removes the folder too */
};

/* Others could not see what `run` serves without FUSE. */
static inline bool mount_may_do_without_fuse(const struct mount_options *options)
{
	return options->is_temporary && options->fuse == FUSE_AUTO && !options->allow_other;
}

/* These three ask the kernel, and never a daemon that may be dead. */

/* The folder's absolute path without links. */
int mount_resolve(const char *folder, char path[PATH_MAX], struct error *error);

/* The image of the topmost mount at this resolved path, to be freed. NULL if it is not ours. */
char *mount_image_at(const char *path);
bool mount_is_at(const char *path);

/* A descriptor for the messages of a daemon: the log file, or /dev/null. */
int mount_open_log(const struct mount_options *options, struct error *error);

/* Serves in this process until the folder is unmounted, or a signal asks for an end. */
int mount_serve(const char *location, const char *folder, const struct mount_options *options,
                struct error *error);

/* Leaves that to a daemon in a session of its own, and returns once the folder is usable. */
int mount_detached(const char *location, const char *folder, const struct mount_options *options,
                   struct error *error);

/*
 * Forks a process that has a session of its own, is no child of ours, and shares no descriptor with
 * us but the standard three. Gives each side its end of a socket between them in *@socket, and
 * returns 0 in that process, 1 here, or a negative errno.
 */
int mount_fork_daemon(int *socket);

/* Unmounts, and waits for the daemon to end. @lazy detaches a busy mount instead of failing. */
int mount_remove(const char *folder, bool lazy, struct error *error);
