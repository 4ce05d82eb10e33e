/* The system calls that are stopped, and what answers each. */
#pragma once

#include "fs/trap/place.h"

/* The control ioctl on this is trap_connect(). */
#define NO_DESCRIPTOR (-1)

/* A call whose places have been found. At least one lies in a dataset. */
struct request {
	struct call *call;
	struct place place, second_place;
	const uint64_t *rest; /* the arguments after those that name the places */
};

typedef int64_t call_handler(struct request *request);

struct call_type {
	int number;
	/*
	 * A letter for each argument, up to the last that matters here:
	 *   p  a path      l  a path whose last link is not followed
	 *   d  a descriptor, or the folder of a path that comes next
	 *   h  a descriptor; the call is stopped only if that has a handle's number
	 *   i  the same, or if it is the standard input
	 *   c  an ioctl's command; the call is stopped only for ours
	 *   f  AT_ flags   o  the flags of open()   -  anything else
	 */
	const char *arguments;
	call_handler *serve;
};

/* Ends with zeros. */
extern const struct call_type call_types[];

void call_table_serve(struct call *call);

/* path_calls.c */
call_handler serve_open, serve_creat, serve_stat, serve_statx, serve_statfs, serve_access,
	serve_readlink, serve_chdir, serve_exec, refuse_xattr, refuse_unknown;

/* write_calls.c */
call_handler serve_mkdir, serve_symlink, serve_unlink, serve_rmdir, serve_rename, serve_link,
	serve_truncate, serve_chmod, serve_chown, serve_utimens, refuse_change;
int create_at_place(struct request *request, struct new_file file);

/* descriptor_calls.c */
call_handler serve_listing, serve_read, serve_pread, serve_readv, serve_preadv, serve_seek,
	serve_map, serve_dup, serve_dup_to, serve_fcntl, serve_lock, serve_sync, serve_control,
	refuse_transfer;
