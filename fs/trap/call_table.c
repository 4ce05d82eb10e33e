#include "fs/trap/call_table.h"

#include <fcntl.h>
#include <string.h>

const struct call_type call_types[] = {
#if TRAPPED_ARCHITECTURE
	{SYS_read, "i", serve_read},
	{SYS_pread64, "i", serve_pread},
	{SYS_lseek, "i", serve_seek},
	{SYS_mmap, "----h", serve_map},
	{SYS_ioctl, "dc", serve_control},
	{SYS_openat, "dpo", serve_open},
	{SYS_newfstatat, "dp-f", serve_stat},
	{SYS_fstat, "d", serve_stat},
	{SYS_statx, "dpf", serve_statx},
	{SYS_getdents64, "d", serve_listing},
	{SYS_fcntl, "i", serve_fcntl},
	{SYS_flock, "h", serve_lock},
	{SYS_fsync, "h", serve_sync},
	{SYS_fdatasync, "h", serve_sync},
	{SYS_dup, "i", serve_dup},
	{SYS_dup3, "i", serve_dup_to},
	{SYS_readv, "i", serve_readv},
	{SYS_preadv, "i", serve_preadv},
	{SYS_preadv2, "i", serve_preadv},
	{SYS_sendfile, "-i", refuse_transfer},
	{SYS_splice, "i", refuse_transfer},
	{SYS_copy_file_range, "i", refuse_transfer},
	{SYS_statfs, "p", serve_statfs},
	{SYS_fstatfs, "d", serve_statfs},
	{SYS_faccessat, "dp", serve_access},
	{CALL_FACCESSAT2, "dp-f", serve_access},
	{SYS_readlinkat, "dl", serve_readlink},
	{SYS_chdir, "p", serve_chdir},
	{SYS_fchdir, "d", serve_chdir},
	{SYS_execve, "p", serve_exec},
	{SYS_execveat, "dp--f", serve_exec},
	{CALL_OPENAT2, "dp", refuse_unknown},

	{SYS_getxattr, "p", refuse_xattr},
	{SYS_lgetxattr, "l", refuse_xattr},
	{SYS_listxattr, "p", refuse_xattr},
	{SYS_llistxattr, "l", refuse_xattr},
	{CALL_GETXATTRAT, "dpf", refuse_xattr},
	{CALL_LISTXATTRAT, "dpf", refuse_xattr},

	{SYS_mkdirat, "dl", serve_mkdir},
	{SYS_mknodat, "dl", refuse_change},
	{SYS_symlinkat, "-dl", serve_symlink},
	{SYS_unlinkat, "dl", serve_unlink},
	{SYS_renameat, "dldl", serve_rename},
	{SYS_renameat2, "dldl", serve_rename},
	{SYS_linkat, "dldlf", serve_link},
	{SYS_truncate, "p", serve_truncate},
	{SYS_fchmod, "d", serve_chmod},
	{SYS_fchmodat, "dp", serve_chmod},
	{CALL_FCHMODAT2, "dp-f", serve_chmod},
	{SYS_fchown, "d", serve_chown},
	{SYS_fchownat, "dp--f", serve_chown},
	{SYS_utimensat, "dp-f", serve_utimens},
	{SYS_setxattr, "p", refuse_change},
	{SYS_lsetxattr, "l", refuse_change},
	{SYS_fsetxattr, "d", refuse_change},
	{CALL_SETXATTRAT, "dpf", refuse_change},
	{SYS_removexattr, "p", refuse_change},
	{SYS_lremovexattr, "l", refuse_change},
	{CALL_REMOVEXATTRAT, "dpf", refuse_change},
#endif
#if TRAPPED_ARCHITECTURE == AUDIT_ARCH_X86_64
	{SYS_open, "po", serve_open},
	{SYS_creat, "p", serve_creat},
	{SYS_stat, "p", serve_stat},
	{SYS_lstat, "l", serve_stat},
	{SYS_access, "p", serve_access},
	{SYS_readlink, "l", serve_readlink},
	{SYS_dup2, "i", serve_dup_to},
	{SYS_getdents, "d", refuse_unknown},
	{SYS_mkdir, "l", serve_mkdir},
	{SYS_mknod, "l", refuse_change},
	{SYS_symlink, "-l", serve_symlink},
	{SYS_unlink, "l", serve_unlink},
	{SYS_rmdir, "l", serve_rmdir},
	{SYS_rename, "ll", serve_rename},
	{SYS_link, "ll", serve_link},
	{SYS_chmod, "p", serve_chmod},
	{SYS_chown, "p", serve_chown},
	{SYS_lchown, "l", serve_chown},
	{SYS_utime, "p", refuse_change},
	{SYS_utimes, "p", refuse_change},
	{SYS_futimesat, "dp", refuse_change},
#endif
	{0},
};

/* Takes one place off the front of the @letters, and the @values with them. */
static struct naming take_naming(const char **letters, const uint64_t **values)
{
	struct naming naming = {.fd = AT_FDCWD};

	for (; **letters == '-'; ++*letters)
		++*values;
	if (strchr("dhi", **letters)) {
		naming.fd = (int)*(*values)++;
		naming.may_be_empty = !strspn(++*letters, "pl");
	}
	if (strspn(*letters, "pl")) {
		naming.path = *(*values)++;
		naming.follows_link = *(*letters)++ == 'p';
	}
	return naming;
}

static void apply_flags(struct naming *naming, const char *letters, const uint64_t *values)
{
	size_t at = strcspn(letters, "fo");
	int flags = letters[at] ? (int)values[at] : 0;

	if (letters[at] == 'o') {
		naming->follows_link =
			!(flags & O_NOFOLLOW) && (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);
		return;
	}
	naming->may_be_empty |= flags & AT_EMPTY_PATH;
	if (flags & (AT_SYMLINK_FOLLOW | AT_SYMLINK_NOFOLLOW))
		naming->follows_link = flags & AT_SYMLINK_FOLLOW;
}

static int64_t serve(struct call *call, const struct mount_set *mounts)
{
	const struct call_type *type = call_types;
	struct request request = {call, .rest = (const uint64_t *)call->stopped.data.args};

	while (type->number != call->stopped.data.nr)
		type++;

	const char *letters = type->arguments;
	struct naming naming = take_naming(&letters, &request.rest);
	bool has_two = strspn(letters, "dl");
	struct naming second = has_two ? take_naming(&letters, &request.rest) : naming;

	apply_flags(&naming, letters, request.rest);
	naming.asks_for_link = type->serve == serve_readlink;
	naming.may_be_empty |= !naming.path && type->number == SYS_utimensat;
	request.place = place_find(call, mounts, naming);
	if (has_two)
		request.second_place = place_find(call, mounts, second);

	int64_t result = request.place.mount || request.second_place.mount ? type->serve(&request)
	                                                                   : CALL_CONTINUE;
	bool is_left_to_kernel = !request.place.mount || type->serve == serve_chdir;
	int status = 0;

	if (result == CALL_CONTINUE && is_left_to_kernel && request.place.has_entered)
		status = place_make_real(call, mounts, naming);
	if (result == CALL_CONTINUE && status == 0 && request.second_place.has_entered)
		status = place_make_real(call, mounts, second);
	return status < 0 ? status : result;
}

void call_table_serve(struct call *call)
{
	struct mount_set mounts;

	mounts_hold(&mounts);

	int64_t result = mounts.count ? serve(call, &mounts) : CALL_CONTINUE;

	if (result != CALL_ANSWERED)
		call_answer(call, result);
	mounts_release(&mounts);
}
