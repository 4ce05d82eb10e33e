/* What Linux has gained since the oldest headers that we build with. */
#pragma once

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

/* On these, the kernel's struct stat and struct statfs are the C library's. */
#if defined(__x86_64__) && defined(__LP64__)
#define TRAPPED_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define TRAPPED_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define TRAPPED_ARCHITECTURE 0
#endif

/* Newer calls have one number on all of them. */
enum {
	CALL_OPENAT2 = 437,
	CALL_FACCESSAT2 = 439,
	CALL_FCHMODAT2 = 452,
	CALL_SETXATTRAT = 463,
	CALL_GETXATTRAT = 464,
	CALL_LISTXATTRAT = 465,
	CALL_REMOVEXATTRAT = 466,
};

struct open_request {
	uint64_t flags, mode, resolve;
};
#define OPEN_NO_SYMLINKS 0x04
#define OPEN_CACHED 0x20 /* 5.12 */

#define FILTER_SPEC_ALLOW (1U << 2)
#define FILTER_NEW_LISTENER (1U << 3)
#define FILTER_WAIT_KILLABLE (1U << 5) /* 5.19 */
#define FILTER_RETURN_NOTIFY 0x7fc00000U

struct notification {
	uint64_t id;
	uint32_t thread;
	uint32_t flags;
	struct seccomp_data data;
};

struct notification_reply {
	uint64_t id;
	int64_t value;
	int32_t error;
	uint32_t flags;
};
#define REPLY_CONTINUE 1

struct notification_descriptor {
	uint64_t id;
	uint32_t flags;
	uint32_t source;
	uint32_t number;
	uint32_t open_flags;
};
#define DESCRIPTOR_AT_NUMBER 1
#define DESCRIPTOR_AS_REPLY 2 /* 5.14 */

#define LISTENER_RECEIVE _IOWR('!', 0, struct notification)
#define LISTENER_REPLY _IOWR('!', 1, struct notification_reply)
#define LISTENER_IS_VALID _IOW('!', 2, uint64_t)
#define LISTENER_ADD_DESCRIPTOR _IOW('!', 3, struct notification_descriptor) /* 5.9 */
#define LISTENER_SET_FLAGS _IOW('!', 4, uint64_t)                            /* 6.6 */
#define LISTENER_SAME_CPU 1
