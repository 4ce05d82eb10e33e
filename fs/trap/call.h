/* A system call that has been stopped, and the thread that waits in it. Errors are errnos. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "base/thread.h"
#include "fs/trap/abi.h"

/* A handler gives the call's result, or one of these. */
#define CALL_CONTINUE INT64_MIN /* the kernel is to carry it out */
#define CALL_ANSWERED (INT64_MIN + 1)

struct call {
	int listener;
	struct notification stopped;
};

/* thread_may_wait(), if the @bytes to be copied are many or other calls are waiting. */
void call_will_copy(struct call *call, uint64_t bytes);

/* False once the thread has been killed or interrupted. */
bool call_is_waiting(const struct call *call);

int call_read(const struct call *call, uint64_t address, void *data, size_t length);
int call_read_path(const struct call *call, uint64_t address, char path[PATH_MAX]);
int call_write(const struct call *call, uint64_t address, const void *data, size_t length);
int call_write_parts(const struct call *call, uint64_t address, const struct iovec *parts,
                     int count);

struct proc_path {
	char text[48];
};

/* Where /proc shows the thread's descriptor, or with AT_FDCWD its working folder. */
struct proc_path call_descriptor(const struct call *call, int fd);
int call_read_link(const struct call *call, int fd, char text[PATH_MAX]);

/* The position of the thread's descriptor. */
int64_t call_tell(const struct call *call, int fd);

/* Puts our @source in the place of the thread's @fd. */
int call_replace(const struct call *call, int fd, int source);

/* Answers with a copy of our @source, at @number or with -1 the lowest. Gives a handler's result.
 */
int64_t call_give(const struct call *call, int source, int number, bool closes_on_exec);

/* Whether the thread has got it. */
bool call_answer(const struct call *call, int64_t result);

/* The same, for an answer that must not be lost without our knowing. */
bool call_answer_surely(const struct call *call, int64_t result);
