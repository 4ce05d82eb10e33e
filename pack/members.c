#include "pack/members.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>

#define TAR_RECORD_BYTES 512

struct members {
	struct archive *archive;
	struct input *input;
	bool is_zip;
	bool converts_names;
	locale_t locale;
	char *name;

	/* Of the current member: its size, and the piece that libarchive gave last. */
	uint64_t size;
	const uint8_t *piece;
	uint64_t piece_offset;
	size_t piece_bytes;
	bool at_end;

	int input_status; /* libarchive would lose the cause of a failure of its input */
	struct error input_error;
};

size_t members_stem_bytes(const char *name)
{
	static const char *const suffixes[] = {
		".tar", ".tar.gz", ".tgz",     ".tar.bz2", ".tbz2", ".tar.xz",
		".txz", ".tzst",   ".tar.zst", ".tar.lz4", ".zip",
	};
	size_t bytes = strlen(name);

	/* macOS keeps the attributes of x.tar in ._x.tar. */
	if (strncmp(name, "._", 2) == 0)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		size_t stem = bytes - strlen(suffixes[i]);

		if (stem < bytes && strcasecmp(name + stem, suffixes[i]) == 0)
			return strspn(name, ".") < stem ? stem : 0;
	}
	return 0;
}

static int explain(struct members *members, struct error *error)
{
	const char *cause = archive_error_string(members->archive);

	if (members->input_status < 0) {
		*error = members->input_error;
		return members->input_status;
	}
	if (!cause || strcasestr(cause, "truncated"))
		return error_say(error, -EIO, "the archive is cut short or damaged");
	return error_say(error, -EIO, "%.*s", (int)strcspn(cause, "\n"), cause);
}

static la_ssize_t read_input(UNUSED struct archive *archive, void *context, const void **data)
{
	struct members *members = context;
	ssize_t bytes = input_read(members->input, data, &members->input_error);

	if (bytes < 0)
		members->input_status = bytes;
	return bytes < 0 ? ARCHIVE_FATAL : bytes;
}

static la_int64_t skip_input(UNUSED struct archive *archive, void *context, la_int64_t bytes)
{
	struct input *input = ((struct members *)context)->input;
	int64_t start = input_seek(input, 0, SEEK_CUR);

	return input_seek(input, bytes, SEEK_CUR) - start;
}

static la_int64_t seek_input(UNUSED struct archive *archive, void *context, la_int64_t offset,
                             int whence)
{
	return input_seek(((struct members *)context)->input, offset, whence);
}

/* The filters are named one by one, since libarchive would run other programs for the rest. */
static void choose_formats(struct members *members)
{
	struct archive *archive = members->archive;

	/* The reader that seeks does not recognise a zip without members. */
	if (input_format(members->input) == FORMAT_EMPTY_ZIP) {
		archive_read_support_format_zip_streamable(archive);
		return;
	}
	if (members->is_zip) {
		archive_read_support_format_zip_seekable(archive);
		archive_read_set_format_option(archive, "zip", "mac-ext", NULL);
		return;
	}
	archive_read_support_format_tar(archive);
	archive_read_set_format_option(archive, "tar", "read_concatenated_archives", "1");
	archive_read_support_filter_bzip2(archive);
	archive_read_support_filter_xz(archive);
	archive_read_support_filter_lzma(archive);
	archive_read_support_filter_zstd(archive);
	archive_read_support_filter_lz4(archive);
	archive_read_support_filter_compress(archive);
}

static int start(struct members *members, const char *name_encoding, struct error *error)
{
	struct archive *archive = members->archive;

	choose_formats(members);
	if (name_encoding && archive_read_set_format_option(archive, NULL, "hdrcharset",
	                                                    name_encoding) != ARCHIVE_OK)
		return error_say(error, -EINVAL,
		                 "unknown name encoding '%s'; 'iconv -l' lists them",
		                 name_encoding);
	archive_read_set_callback_data(archive, members);
	archive_read_set_read_callback(archive, read_input);
	if (input_can_seek(members->input)) {
		archive_read_set_skip_callback(archive, skip_input);
		archive_read_set_seek_callback(archive, seek_input);
	}
	if (archive_read_open1(archive) == ARCHIVE_OK)
		return 0;
	if (members->input_status < 0 || archive_errno(archive) != EILSEQ)
		return explain(members, error);
	if (members->is_zip)
		return error_say(
			error, -EINVAL,
			"the archive is cut short or split: a zip's list of members is missing");
	return error_say(error, -EINVAL, "not a tar or zip archive");
}

int members_open(const struct input_spec *spec, const char *name_encoding, struct members **out,
                 struct error *error)
{
	AUTO(members) members = calloc(1, sizeof(*members));

	if (!members)
		return error_no_memory(error);

	int result = input_open(spec, &members->input, error);

	if (result < 0)
		return result;

	/*
	 * libarchive converts names to the locale's encoding. In "C" it leaves a tar's as they are,
	 * but drops a zip's; in UTF-8 it keeps both, but composes their accents.
	 */
	members->is_zip = input_format(members->input) != FORMAT_TAR;
	members->converts_names = members->is_zip || name_encoding;
	members->locale =
		newlocale(LC_CTYPE_MASK, members->converts_names ? "C.UTF-8" : "C", (locale_t)0);
	if (!members->locale)
		return error_set(error, -errno, "cannot load the locale C.UTF-8");
	members->archive = archive_read_new();
	if (!members->archive)
		return error_no_memory(error);

	locale_t previous = uselocale(members->locale);

	result = start(members, name_encoding, error);
	uselocale(previous);
	if (result == 0)
		*out = TAKE(members);
	return result;
}

void members_close(struct members *members)
{
	if (!members)
		return;
	archive_read_free(members->archive);
	input_close(members->input);
	if (members->locale)
		freelocale(members->locale);
	free(members->name);
	free(members);
}

/* To libarchive, a tar that is cut between two members ends as cleanly as a whole one. */
static int check_end(struct members *members, struct error *error)
{
	int64_t trailer_bytes = archive_filter_bytes(members->archive, 0) -
	                        archive_read_header_position(members->archive);

	if (members->input_status < 0)
		return explain(members, error);
	if (!members->is_zip && trailer_bytes < TAR_RECORD_BYTES)
		return error_say(error, -EIO,
		                 "the archive is cut short: a tar's end mark is missing");
	return 0;
}

/* In a name without '/', libarchive takes '\' for Windows' separator, if it can decode the name. */
static int adopt_legacy_name(struct members *members, struct member *member, struct error *error)
{
	member->has_legacy_name = true;
	if (strchr(member->name, '/'))
		return 0;
	free(members->name);
	member->name = members->name = strdup(member->name);
	if (!members->name)
		return error_no_memory(error);
	for (char *at = members->name; (at = strchr(at, '\\'));)
		*at = '/';
	return 0;
}

static int describe(struct members *members, struct archive_entry *entry, struct member *member,
                    struct error *error)
{
	mode_t type = archive_entry_filetype(entry), permissions = archive_entry_perm(entry);

	if (archive_entry_is_encrypted(entry))
		return error_say(error, -EACCES, "it is encrypted");
	if (archive_entry_size(entry) < 0)
		return error_say(error, -EIO, "its size is damaged");
	if (members->is_zip && permissions == 0)
		permissions = type == AE_IFDIR ? 0755 : 0644;

	member->hard_link = archive_entry_hardlink(entry);
	if (type == AE_IFLNK)
		member->target = archive_entry_symlink(entry) ?: "";
	member->status.st_mode = type | permissions;
	member->status.st_size = members->size = archive_entry_size(entry);
	member->status.st_mtime = archive_entry_mtime(entry);
	member->is_range = !members->is_zip && archive_filter_count(members->archive) == 1 &&
	                   archive_entry_sparse_count(entry) == 0 &&
	                   input_locate(members->input, archive_filter_bytes(members->archive, 0),
	                                members->size, &member->offset);
	members->piece_offset = members->piece_bytes = 0;
	members->at_end = false;

	if (members->is_zip && mbstowcs(NULL, member->name, 0) == (size_t)-1)
		return adopt_legacy_name(members, member, error);
	return 0;
}

static int read_header(struct members *members, struct member *member, struct error *error)
{
	struct archive_entry *entry;
	int status = archive_read_next_header(members->archive, &entry);

	*member = (struct member){0};
	if (status == ARCHIVE_EOF)
		return check_end(members, error);
	if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
		return explain(members, error);

	const char *warning =
		status == ARCHIVE_WARN ? archive_error_string(members->archive) : NULL;
	bool unconverted = warning && strstr(warning, "converted");

	member->name = archive_entry_pathname(entry);
	if (!member->name || (unconverted && members->converts_names))
		return error_say(error, -EILSEQ, "a name is not valid in its encoding");
	if (status == ARCHIVE_WARN && !unconverted)
		return explain(members, error);

	int result = describe(members, entry, member, error);

	return result < 0 ? result : 1;
}

int members_next(struct members *members, struct member *member, struct error *error)
{
	locale_t previous = uselocale(members->locale);
	int result = read_header(members, member, error);

	uselocale(previous);
	return result;
}

/* What lies between two pieces, or behind the last, is a hole of a sparse member. */
static int next_piece(struct members *members, struct error *error)
{
	uint64_t end = members->piece_offset + members->piece_bytes;
	const void *piece = NULL;
	la_int64_t offset = 0;
	int status =
		archive_read_data_block(members->archive, &piece, &members->piece_bytes, &offset);

	if (status == ARCHIVE_EOF) {
		members->at_end = true;
		members->piece_offset = members->size;
		members->piece_bytes = 0;
		return members->is_zip && end != members->size
		               ? error_say(error, -EIO, "it is shorter than its size says")
		               : 0;
	}
	if (status != ARCHIVE_OK)
		return explain(members, error);
	members->piece = piece;
	members->piece_offset = members->piece_bytes ? (uint64_t)offset : end;
	if (members->piece_offset < end ||
	    members->piece_offset + members->piece_bytes > members->size)
		return error_say(error, -EIO, "its data do not fit its size");
	return 0;
}

int members_read(void *context, uint64_t offset, void *buffer, size_t length, struct error *error)
{
	struct members *members = context;
	uint64_t end = offset + length;
	uint8_t *output = buffer;
	int result = 0;

	while (offset < end && result == 0) {
		uint64_t piece_end = members->piece_offset + members->piece_bytes;
		size_t bytes = 0;

		if (offset < members->piece_offset) {
			bytes = MIN(end, members->piece_offset) - offset;
			memset(output, 0, bytes);
		} else if (offset < piece_end) {
			bytes = MIN(end, piece_end) - offset;
			memcpy(output, members->piece + (offset - members->piece_offset), bytes);
		} else {
			result = next_piece(members, error);
		}
		output += bytes;
		offset += bytes;
	}
	while (end == members->size && !members->at_end && result == 0)
		result = next_piece(members, error);
	return result;
}
