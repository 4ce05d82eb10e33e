/* What a stopped call names: the kernel's walk along a path, with our datasets in it. */
#pragma once

#include "fs/trap/handle.h"

/* How the call names it. */
struct naming {
	int fd;
	uint64_t path; /* in the caller's memory, or 0 */
	bool may_be_empty;
	bool follows_link;
	bool asks_for_link; /* then a link in /proc to a descriptor of ours counts as inside */
};

struct place {
	struct trap_mount *mount; /* NULL if it lies outside, and then only has_entered counts */
	bool has_entered;         /* the way there touches a dataset */
	int status;
	bool lacks_last_name; /* the status is -ENOENT, and only for that */
	struct node node;
	struct node folder;
	char name[NAME_MAX + 1]; /* in that folder; empty if the path ends in none */

	bool ends_in_slash;
	bool is_past_link; /* the last name is a link, which only that slash had us follow */
	bool is_link_in_proc;
	int fd;                    /* the call's */
	enum descriptor_kind kind; /* of that, if it came with no path */
};

/* Whatever cannot be found out lies outside, and the kernel will have its own error for it. */
struct place place_find(struct call *call, const struct mount_set *mounts, struct naming naming);

/* Lets the kernel find the same: makes the folders and links on the way. */
int place_make_real(struct call *call, const struct mount_set *mounts, struct naming naming);
