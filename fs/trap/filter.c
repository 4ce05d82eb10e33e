/* The job's side: the filter that stops its calls. */
#include <linux/filter.h>
#include <string.h>
#include <sys/prctl.h>

#include "fs/trap/call_table.h"
#include "fs/trap/handle.h"
#include "fs/trap/trap.h"

#define WAY_FORWARD                                                                                \
	". Mount with FUSE (in Docker: --device /dev/fuse --cap-add SYS_ADMIN), or copy the data " \
	"out with 'stridefs extract'"

struct program {
	struct sock_filter steps[BPF_MAXINSNS];
	unsigned short count;
};

static void add(struct program *program, uint16_t code, uint32_t value, uint8_t skip_if_so,
                uint8_t skip_if_not)
{
	assert(program->count < ARRAY_SIZE(program->steps));
	program->steps[program->count++] =
		(struct sock_filter){code, skip_if_so, skip_if_not, value};
}

static void add_load(struct program *program, size_t offset)
{
	add(program, BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
}

static void add_return(struct program *program, uint32_t action)
{
	add(program, BPF_RET | BPF_K, action, 0, 0);
}

static void add_stop_between(struct program *program, uint32_t lowest, uint32_t highest)
{
	add(program, BPF_JMP | BPF_JGE | BPF_K, lowest, 0, 2);
	add(program, BPF_JMP | BPF_JGT | BPF_K, highest, 1, 0);
	add_return(program, FILTER_RETURN_NOTIFY);
}

static void add_call(struct program *program, const struct call_type *type)
{
	const char *tested = strpbrk(type->arguments, "hic");
	unsigned short first = program->count;

	add(program, BPF_JMP | BPF_JEQ | BPF_K, type->number, 0, 0);
	if (tested) {
		add_load(program, offsetof(struct seccomp_data, args[tested - type->arguments]));
		if (*tested == 'c')
			add_stop_between(program, CONTROL_IOCTL, CONTROL_IOCTL);
		for (int range = 0; *tested != 'c' && range < HANDLE_RANGES; range++)
			add_stop_between(program, handle_numbers(range).first,
			                 handle_numbers(range).end - 1);
		if (*tested == 'i')
			add_stop_between(program, STDIN_FILENO, STDIN_FILENO);
	}
	add_return(program, tested ? SECCOMP_RET_ALLOW : FILTER_RETURN_NOTIFY);
	program->steps[first].jf = program->count - first - 1;
}

int trap_install(struct error *error)
{
	struct program program = {.count = 0};
	unsigned flags = FILTER_NEW_LISTENER | FILTER_SPEC_ALLOW;

	if (!TRAPPED_ARCHITECTURE)
		return error_say(error, -ENOSYS,
		                 "without FUSE, only x86-64 and arm64 are served" WAY_FORWARD);
	add_load(&program, offsetof(struct seccomp_data, arch));
	add(&program, BPF_JMP | BPF_JEQ | BPF_K, TRAPPED_ARCHITECTURE, 1, 0);
	add_return(&program, SECCOMP_RET_ALLOW);
	add_load(&program, offsetof(struct seccomp_data, nr));
	for (const struct call_type *type = call_types; type->serve; type++)
		add_call(&program, type);
	add_return(&program, SECCOMP_RET_ALLOW);

	struct sock_fprog filter = {program.count, program.steps};

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);

	long fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | FILTER_WAIT_KILLABLE,
	                  &filter);

	if (fd < 0 && errno == EINVAL)
		fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
	if (fd >= 0)
		return (int)fd;
	return error_say(
		error, -ENOSYS, "cannot do without FUSE: %s" WAY_FORWARD,
		errno == EBUSY ? "another program has seccomp's user notification for this process"
			       : "that needs seccomp's user notification (Linux 5.9, not gVisor), "
				 "which is missing or forbidden here");
}

int trap_connect(struct error *error)
{
	int socket = ioctl(NO_DESCRIPTOR, CONTROL_IOCTL, "");

	if (socket >= 0)
		return socket;
	if (errno == EACCES)
		return error_say(
			error, -EACCES,
			"cannot do without FUSE: a process may not read its child's memory "
			"here (see kernel.yama.ptrace_scope)" WAY_FORWARD);
	if (errno == EINVAL)
		return error_say(
			error, -EINVAL,
			"cannot do without FUSE: seccomp can hand out descriptors only from "
			"Linux 5.9" WAY_FORWARD);
	return error_set(error, -errno, "cannot reach the supervisor");
}
