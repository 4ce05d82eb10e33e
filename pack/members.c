#include "pack/members.h"

#include <archive.h>
#include <archive_entry.h>
#include <iconv.h>
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <zlib.h>

#include "base/text.h"
#include "pack/zip.h"

#define TAR_RECORD_BYTES 512
/* A download that reserved its room and broke off ends in more zeros than tar pads with. */
#define USUAL_PADDING_BYTES (32 * TAR_RECORD_BYTES)
#define MAX_PADDING_BYTES (2050 * TAR_RECORD_BYTES)

struct members {
	struct input_spec spec;
	struct archive *archive;
	struct input *input;
	struct zip *zip; /* NULL for other formats */
	locale_t locale;
	char *name;
	iconv_t converter;    /* from the names' encoding, if one was given */
	char *converted[2];   /* the member's name, and what it links to */
	char first_bytes[64]; /* that libarchive was given */

	/* Of the current member: its size, and the piece that libarchive gave last. */
	uint64_t size;
	const uint8_t *piece;
	uint64_t piece_offset;
	size_t piece_bytes;
	bool at_end;
	uint32_t crc;
	uint64_t header_end;
	struct head head;
	size_t head_bytes;

	int input_status; /* libarchive would lose the cause of a failure of its input */
	struct error input_error;
};

static int format_of(const struct members *members)
{
	return archive_format(members->archive) & ARCHIVE_FORMAT_BASE_MASK;
}

static bool is_rar(const struct members *members)
{
	return format_of(members) == ARCHIVE_FORMAT_RAR ||
	       format_of(members) == ARCHIVE_FORMAT_RAR_V5;
}

static int explain(struct members *members, struct error *error)
{
	const char *cause = archive_error_string(members->archive) ?: "truncated";

	if (members->input_status < 0) {
		*error = members->input_error;
		return members->input_status;
	}
	if (strcasestr(cause, "truncated") && !is_rar(members))
		return error_say(error, -EIO, CUT_SHORT);
	if (archive_filter_count(members->archive) > 1)
		return error_say(error, -EIO, "the archive is damaged" OR_EXTRA_BYTES ": %s",
		                 cause);
	return error_say(
		error, -EIO, "%.*s%s; if the %s, unpack it with '%s x' and pack the folder",
		(int)strcspn(cause, "\n"), cause,
		strstr(cause, "deflation-64") ? ", which is Deflate64" : "",
		is_rar(members) ? "RAR is not damaged or cut short" : "archive is not damaged",
		is_rar(members) ? "unrar" : "7z");
}

static la_ssize_t read_input(UNUSED struct archive *archive, void *context, const void **data)
{
	struct members *members = context;
	ssize_t bytes = input_read(members->input, data, &members->input_error);

	if (bytes < 0)
		members->input_status = bytes;
	else if (!*members->first_bytes)
		snprintf(members->first_bytes, sizeof(members->first_bytes), "%.*s", (int)bytes,
		         *(const char *)*data ? (const char *)*data : "\\x00");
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

	if (members->zip) {
		archive_read_support_format_zip_seekable(archive);
		archive_read_set_format_option(archive, "zip", "mac-ext", NULL);
		return;
	}
	if (file_type_of(input_head(members->input)) > TYPE_ZIP) {
		archive_read_support_format_7zip(archive);
		archive_read_support_format_rar(archive);
		archive_read_support_format_rar5(archive);
		return;
	}
	archive_read_support_format_tar(archive);
	archive_read_set_format_option(archive, "tar", "read_concatenated_archives", "1");
	archive_read_support_filter_bzip2(archive);
	archive_read_support_filter_xz(archive);
	archive_read_support_filter_lzma(archive);
	archive_read_support_filter_lz4(archive);
	archive_read_support_filter_compress(archive);
}

/*
 * libarchive converts names to the locale's encoding. In "C" it leaves a tar's as they are, but
 * drops those of the other formats; in UTF-8 it keeps all, but composes their accents.
 */
static bool converts_names(const struct members *members)
{
	return members->zip || file_type_of(input_head(members->input)) >= TYPE_ZIP;
}

/* Gives -ENOMSG if libarchive does not recognize the input. */
static int start(struct members *members, struct error *error)
{
	archive_read_free(members->archive);
	if (members->locale)
		freelocale(members->locale);

	struct archive *archive = members->archive = archive_read_new();

	members->locale =
		newlocale(LC_CTYPE_MASK, converts_names(members) ? "C.UTF-8" : "C", (locale_t)0);
	if (!archive || !members->locale)
		return error_set(error, -errno, "cannot load libarchive in the locale C.UTF-8");
	choose_formats(members);
	archive_read_set_callback_data(archive, members);
	archive_read_set_read_callback(archive, read_input);
	if (input_can_seek(members->input)) {
		archive_read_set_skip_callback(archive, skip_input);
		archive_read_set_seek_callback(archive, seek_input);
	}
	if (archive_read_open1(archive) == ARCHIVE_OK)
		return 0;
	return members->input_status < 0 || archive_errno(archive) != EILSEQ
	               ? explain(members, error)
	               : -ENOMSG;
}

int members_open(const struct input_spec *spec, struct members **out, struct error *error)
{
	AUTO(members) members = calloc(1, sizeof(*members));
	int result = members ? input_open(spec, &members->input, error) : error_no_memory(error);

	if (result < 0)
		return result;
	members->spec = *spec;
	if (spec->name_encoding) {
		iconv_t converter = iconv_open("UTF-8", spec->name_encoding);

		if ((intptr_t)converter == -1)
			return error_say(error, -EINVAL,
			                 "unknown name encoding '%s'; 'iconv -l' lists them",
			                 spec->name_encoding);
		members->converter = converter;
	}

	enum file_type type = file_type_of(input_head(members->input));

	/* Anything may lie before a zip, but the end of another archive may look like one too. */
	result = type == TYPE_ZIP ? -ENOMSG : start(members, error);
	if (result == -ENOMSG && input_can_seek(members->input))
		result =
			zip_open(members->input, spec->warnings, spec->label, &members->zip, error);
	if (members->zip && zip_members_left(members->zip) > 0)
		result = start(members, error);
	if (result == -ENOMSG && type == TYPE_ZIP)
		return error_say(error, -EIO, CUT_SHORT ", and '7z x' unpacks a set of .z01 files");
	if (result == -ENOMSG && type == TYPE_PROGRAM)
		return error_say(
			error, result,
			"it is a program; if it extracts itself, unpack it with '7z x' and pack the folder");
	if (result == -ENOMSG)
		return error_say(
			error, result,
			"it is not a tar or zip, nor a 7z or RAR, nor the first part of one: it begins with '%s'",
			members->first_bytes);
	if (result == 0)
		*out = TAKE(members);
	return result;
}

bool members_are_zipped(const struct members *members)
{
	return members->zip;
}

void members_close(struct members *members)
{
	if (!members)
		return;
	archive_read_free(members->archive);
	zip_close(members->zip);
	input_close(members->input);
	if (members->locale)
		freelocale(members->locale);
	if (members->converter)
		iconv_close(members->converter);
	free(members->converted[0]);
	free(members->converted[1]);
	free(members->name);
	free(members);
}

/* What lies between the last member and the header that libarchive has just tried to read. */
static int64_t passed_bytes(const struct members *members)
{
	return archive_filter_bytes(members->archive, 0) -
	       archive_read_header_position(members->archive);
}

static void warn_of_zeros(const struct members *members)
{
	if (passed_bytes(members) > USUAL_PADDING_BYTES)
		warnings_add(members->spec.warnings, WARNING_IGNORED_BYTES,
		             "%s has %" PRId64
		             " bytes outside its members, like the zeros of an unfinished download",
		             members->spec.label, passed_bytes(members));
}

/* The last block of a RAR 4 and a RAR 5 that have no further volume. */
static bool has_rar_end(const struct input *input)
{
	char end[8] = "";

	input_read_at(input, input_length(input) - sizeof(end), end, sizeof(end));
	return memcmp(end + 1, "\xc4\x3d\x7b\0\x40\7\0", 7) == 0 ||
	       memcmp(end, "\x1d\x77\x56\x51\3\5\4\0", 8) == 0;
}

/* To libarchive, a tar or RAR that is cut between two members ends as cleanly as a whole one. */
static int check_end(struct members *members, struct error *error)
{
	int64_t zeros = passed_bytes(members);

	if (members->input_status < 0)
		return explain(members, error);
	if (is_rar(members) && !has_rar_end(members->input))
		return error_say(
			error, -EIO,
			"the RAR is cut short, or is a volume of a split one; 'unrar x' unpacks those");
	if (format_of(members) != ARCHIVE_FORMAT_TAR)
		return members->zip ? error_say(error, -EIO, CUT_SHORT) : 0;
	if (zeros < TAR_RECORD_BYTES)
		return error_say(error, -EIO, CUT_SHORT);
	if (input_can_seek(members->input) &&
	    zeros > (members->header_end ? MAX_PADDING_BYTES : USUAL_PADDING_BYTES))
		return error_say(error, -EIO,
		                 "the archive seems cut short: it ends in %" PRId64
		                 " zeros; if it is whole, give it on standard input",
		                 zeros);
	warn_of_zeros(members);
	return 0;
}

/* Some builds of libarchive cannot do this. False if *@text is not valid in its encoding. */
static bool convert(struct members *members, const char **text, char **kept)
{
	if (!*text)
		return true;

	size_t left = strlen(*text), room = 8 * left;
	char *in = (char *)*text, *out = calloc(room + 1, 1);

	free(*kept);
	*text = *kept = out;
	return out && iconv(members->converter, &in, &left, &out, &room) != (size_t)-1 &&
	       iconv(members->converter, NULL, NULL, &out, &room) != (size_t)-1;
}

/* libarchive mends a zip's separators, and prefers a second name in Unicode if there is one. */
static bool is_same_name(const char *stored, const char *name)
{
	for (; *stored; stored++, name++)
		if (*stored != *name && (*stored != '\\' || *name != '/'))
			return false;
	return true;
}

/*
 * In the locale "C", libarchive has @tried in vain to convert just those of a tar's names that
 * claim to be UTF-8. Of a RAR's it tells nothing, so one that reads as UTF-8 is taken to be that.
 */
static bool has_legacy_name(const struct members *members, const char *name, bool tried)
{
	const char *zip_name = members->zip ? zip_legacy_name(members->zip) : NULL;

	return (format_of(members) == ARCHIVE_FORMAT_TAR && !tried) ||
	       (zip_name && is_same_name(zip_name, name)) || !text_is_utf8(name);
}

static bool convert_names(struct members *members, struct member *member, bool tried)
{
	const char **link = member->target ? &member->target : &member->hard_link;
	bool is_legacy = has_legacy_name(members, member->name, tried);

	return (!is_legacy || convert(members, &member->name, &members->converted[0])) &&
	       (!*link || (!is_legacy && text_is_utf8(*link)) ||
	        convert(members, link, &members->converted[1]));
}

/* In a name without any '/', a '\' is Windows' separator. */
static int tidy_zip_name(struct members *members, struct member *member, struct error *error)
{
	if (!text_is_utf8(member->name))
		warnings_add(members->spec.warnings, WARNING_LEGACY_NAME,
		             "%s: the name %s is not UTF-8; --name-encoding would convert it",
		             members->spec.label, member->name);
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
	bool is_tar = format_of(members) == ARCHIVE_FORMAT_TAR;

	if (archive_entry_is_encrypted(entry))
		return error_say(error, -EACCES,
		                 "it is encrypted; unpack it with '7z x', and pack the folder");
	if (archive_entry_size(entry) < 0)
		return error_say(error, -EIO, "its size is damaged");
	if (is_tar && archive_entry_sparse_count(entry) == 0)
		warn_of_zeros(members);
	if (!is_tar && permissions == 0)
		permissions = type == AE_IFDIR ? 0755 : 0644;
	if (!is_tar && !members->zip && mbstowcs(NULL, member->name, 0) != strlen(member->name))
		warnings_add(
			members->spec.warnings, WARNING_COMPOSED_NAME,
			"%s: any accents in %s are now composed (NFC); to keep names as they are, unpack it first",
			members->spec.label, member->name);

	member->status.st_mode = type | permissions;
	member->status.st_size = members->size = archive_entry_size(entry);
	member->status.st_mtime = archive_entry_mtime(entry);
	members->header_end = archive_filter_bytes(members->archive, 0);
	member->is_range =
		is_tar && archive_filter_count(members->archive) == 1 &&
		archive_entry_sparse_count(entry) == 0 &&
		input_locate(members->input, members->header_end, members->size, &member->offset);
	members->piece_offset = members->piece_bytes = members->head_bytes = members->crc = 0;
	members->at_end = false;

	/* Only its checksum tells that a file is empty, and that its size is not damaged. */
	return members->zip && type == AE_IFREG && members->size == 0
	               ? members_read(members, 0, NULL, 0, error)
	               : 0;
}

static int read_header(struct members *members, struct member *member, struct error *error)
{
	struct archive_entry *entry;
	int status = archive_read_next_header(members->archive, &entry);

	if (status == ARCHIVE_EOF)
		return check_end(members, error);
	if (status < ARCHIVE_WARN || status == ARCHIVE_RETRY) {
		if (format_of(members) == ARCHIVE_FORMAT_TAR && members->input_status == 0 &&
		    passed_bytes(members) >= 2 * TAR_RECORD_BYTES)
			return error_say(error, -EIO,
			                 "the archive is cut short or damaged" OR_EXTRA_BYTES);
		return explain(members, error);
	}

	const char *warning =
		status == ARCHIVE_WARN ? archive_error_string(members->archive) : NULL;
	bool unconverted = warning && strstr(warning, "converted");

	member->name = archive_entry_pathname(entry);
	member->hard_link = archive_entry_hardlink(entry);
	if (archive_entry_filetype(entry) == AE_IFLNK)
		member->target = archive_entry_symlink(entry) ?: "";

	int result =
		members->zip ? zip_next(members->zip, &member->name, &member->target, error) : 0;

	if (result < 0)
		return result;
	if (!member->name || (unconverted && converts_names(members)) ||
	    (members->converter && !convert_names(members, member, unconverted)))
		return error_say(error, -EILSEQ, "a name is not valid in its encoding");
	if (status == ARCHIVE_WARN && !unconverted)
		return explain(members, error);
	result = members->zip ? tidy_zip_name(members, member, error) : 0;
	if (result == 0 && members->zip && *member->name && strchr(member->name, '\0')[-1] == '/' &&
	    archive_entry_size(entry) == 0)
		archive_entry_set_filetype(entry, AE_IFDIR);
	if (result == 0)
		result = describe(members, entry, member, error);
	return result < 0 ? result : 1;
}

int members_next(struct members *members, struct member *member, struct error *error)
{
	*member = (struct member){0};
	if (members->zip && zip_members_left(members->zip) == 0)
		return 0;

	locale_t previous = uselocale(members->locale);
	int result = read_header(members, member, error);

	uselocale(previous);
	return result;
}

/* libarchive neither checks nor tells a RAR member's CRC, so it is looked for in the header. */
static bool has_rar_crc(const struct members *members)
{
	uint8_t header[PATH_MAX];
	size_t bytes = MIN(members->header_end, sizeof(header));
	le32 crc = le32_of(members->crc);

	return input_read_at(members->input, members->header_end - bytes, header, bytes) == 0 &&
	       memmem(header, bytes, &crc, sizeof(crc));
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
		if (is_rar(members) && !has_rar_crc(members))
			return error_say(error, -EIO,
			                 "it is damaged or has no CRC-32; 'unrar x' can tell");
		return format_of(members) != ARCHIVE_FORMAT_TAR && end != members->size
		               ? error_say(error, -EIO, "it is shorter than its size says")
		               : 0;
	}
	if (status != ARCHIVE_OK)
		return explain(members, error);
	if (is_rar(members) && piece)
		members->crc = crc32(members->crc, piece, members->piece_bytes);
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

		if (offset < members->head_bytes) {
			bytes = MIN(end, members->head_bytes) - offset;
			memcpy(output, members->head.bytes + offset, bytes);
		} else if (offset < members->piece_offset) {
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

int members_peek(struct members *members, const struct head **head, struct error *error)
{
	size_t bytes = MIN(members->size, HEAD_BYTES);

	members->head = (struct head){0};
	*head = &members->head;

	int result = members_read(members, 0, members->head.bytes, bytes, error);

	members->head_bytes = bytes;
	return result;
}
