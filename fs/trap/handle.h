/*
 * The descriptors that the job gets. Each is a memfd whose name says what it stands for.
 *
 * A *handle* stands for a folder, or for a file that is not copied. It is empty and not open for
 * reading, so a read that gets past us fails. The filter stops reads on a range of numbers, and
 * handles are put there. A handle's position is the memfd's size: that way it is shared through
 * fork() and dup() as a position is, and the supervisor keeps nothing that it would have to free.
 */
#pragma once

#include "fs/trap/call.h"
#include "fs/trap/mounts.h"

enum descriptor_kind {
	DESCRIPTOR_OTHER,
	DESCRIPTOR_COPY,
	DESCRIPTOR_HANDLE
};

struct descriptor_name {
	struct trap_mount *mount; /* NULL if the descriptor is not ours */
	enum descriptor_kind kind;
	uint32_t node;
};

/* A new memfd, or a negative errno. */
int descriptor_create(struct descriptor_name name);

/* Takes the text of a descriptor's link in /proc. */
struct descriptor_name descriptor_parse(const char *link, const struct mount_set *mounts);

struct number_range {
	int first, end;
};

/* A job may lower its limit on descriptors, or raise it and fill the lower ranges with its own. */
#define HANDLE_RANGES 3

/* Fixed by the first call, which must come before the job is forked. */
struct number_range handle_numbers(int range);
bool handle_may_have(int number);

/* These two answer the call with a handle: a new one, or a duplicate of the caller's @fd. */
int64_t handle_give(struct call *call, struct trap_mount *mount, const struct node *node,
                    bool closes_on_exec);
int64_t handle_duplicate(struct call *call, int fd, int least, bool closes_on_exec);

/* Opens the caller's handle @fd, whose *@position is ours to move until the result is closed.
 * -EBADF if it is none by now. */
int handle_lock(struct call *call, int fd, uint64_t *position);

/* Answers the call, and if the caller has got that, moves the locked handle. */
int64_t handle_answer(struct call *call, int locked, int64_t result, uint64_t position);

/* These exchange the caller's @fd for another of the same position. The first closes @source. */
int handle_replace(struct call *call, int fd, int source);
int handle_become_real(struct call *call, int fd, struct trap_mount *mount,
                       const struct node *folder);
int handle_stand_in(struct call *call, int fd, struct trap_mount *mount, const struct node *folder);
