#include "pack/zip.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "base/endian.h"

/* Of the records in PKWARE's APPNOTE, whose offsets the fields below are read at. */
#define LOCAL_BYTES 30
#define CENTRAL_BYTES 46
#define END_BYTES 22
#define END64_BYTES 56
#define LOCATOR_BYTES 20
#define MAX_DESCRIPTOR_BYTES 24
#define FLAG_UTF8 0x800

/* How far from the end of the file the directory may end. */
#define TAIL_BYTES MIB

struct zip_member {
	uint64_t offset;
	uint64_t stored_bytes;
	uint32_t name_crc;
	uint32_t data_crc;
};

struct zip {
	struct input *input;
	struct warnings *warnings;
	const char *label;
	uint64_t directory_offset; /* this and the members' count from the narrowed input's start */
	ARRAY(struct zip_member) members;
	size_t checked_count;
	bool is_utf8;
	char name[UINT16_MAX + 1];
	char target[PATH_MAX];
};

static uint64_t field(const uint8_t *record, size_t offset, size_t bytes)
{
	le64 value = {{0}};

	memcpy(&value, record + offset, bytes);
	return le64_get(value);
}

static int damaged(struct error *error)
{
	return error_say(error, -EIO, "the archive is damaged: it does not match its directory");
}

/* Bytes that the directory does not account for must not be the remains of another archive. */
static int ignore(struct zip *zip, uint64_t start, uint64_t end, struct error *error)
{
	static const char *const signs[] = {"PK\3\4", "PK\5\6", "ustar"};
	uint8_t edges[2 * KIB];
	size_t bytes = MIN(end - start, KIB);

	if (end - start <= MAX_DESCRIPTOR_BYTES)
		return 0;
	if (end < start || input_read_at(zip->input, start, edges, bytes) < 0 ||
	    input_read_at(zip->input, end - bytes, edges + bytes, bytes) < 0)
		return damaged(error);
	for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
		if (memmem(edges, 2 * bytes, signs[i], strlen(signs[i])))
			return error_say(
				error, -EIO,
				"the archive is cut short or damaged, or several were joined: a zip's directory leaves out some of its members");
	warnings_add(zip->warnings, WARNING_IGNORED_BYTES,
	             "%s: ignoring %" PRIu64 " extra bytes that belong to no member", zip->label,
	             end - start);
	return 0;
}

/* What does not fit its 32 bits follows in the extra field with ID 1, in this order. */
static struct zip_member decode_member(const uint8_t *record, const uint8_t *extra,
                                       const uint8_t *end)
{
	uint64_t values[] = {field(record, 24, 4), field(record, 20, 4), field(record, 42, 4)};

	while (end - extra >= 4 && field(extra, 0, 2) != 1)
		extra += MIN(4 + field(extra, 2, 2), (size_t)(end - extra));
	for (size_t i = 0, at = 4; i < ARRAY_SIZE(values) && at + 8 <= (size_t)(end - extra); i++) {
		if (values[i] == UINT32_MAX) {
			values[i] = field(extra, at, 8);
			at += 8;
		}
	}
	return (struct zip_member){values[2], values[1],
	                           crc32(0, record + CENTRAL_BYTES, field(record, 28, 2)),
	                           field(record, 16, 4)};
}

static int compare_offsets(const void *left, const void *right)
{
	const struct zip_member *a = left, *b = right;

	return (a->offset > b->offset) - (a->offset < b->offset);
}

static int read_directory(struct zip *zip, uint64_t offset, uint64_t bytes, uint16_t count,
                          struct error *error)
{
	AUTO_FREE uint8_t *directory = calloc(bytes + CENTRAL_BYTES, 1);
	int result = directory ? input_read_at(zip->input, offset, directory, bytes) : -ENOMEM;

	for (size_t at = 0; at < bytes && result == 0;) {
		const uint8_t *record = directory + at;
		size_t extra = CENTRAL_BYTES + field(record, 28, 2),
		       end = extra + field(record, 30, 2);

		at += end + field(record, 32, 2);
		if (memcmp(record, "PK\1\2", 4) != 0 || at > bytes)
			return damaged(error);
		result = array_push(&zip->members,
		                    decode_member(record, record + extra, record + end));
	}
	if (result < 0)
		return error_set(error, result, "cannot read its directory");
	if (zip->members.count > 0)
		qsort(zip->members.items, zip->members.count, sizeof(*zip->members.items),
		      compare_offsets);

	/* Some writers let the count wrap round instead of using Zip64. */
	return (uint16_t)zip->members.count == count ? 0 : damaged(error);
}

/* The end record lies at @offset, and in memory at @end, behind room for those of Zip64. */
static int follow_end_record(struct zip *zip, const uint8_t *end, uint64_t offset,
                             struct error *error)
{
	const uint8_t *end64 = end - LOCATOR_BYTES - END64_BYTES;
	bool is_64 = memcmp(end - LOCATOR_BYTES, "PK\6\7", 4) == 0;
	uint64_t bytes = is_64 ? field(end64, 40, 8) : field(end, 12, 4);
	uint64_t directory = offset - (is_64 ? end - end64 : 0) - bytes;
	uint64_t length = input_length(zip->input);

	zip->directory_offset = is_64 ? field(end64, 48, 8) : field(end, 16, 4);
	if ((is_64 ? field(end64, 16, 4) : field(end, 4, 2)) != 0)
		return error_say(
			error, -EINVAL,
			"it is the last part of a split zip; unpack it with '7z x', and pack the folder");
	if (bytes > offset || directory > offset || zip->directory_offset > directory)
		return error_say(error, -EIO, CUT_SHORT);

	/* Offsets count from here, if something was put before the zip. */
	uint64_t start = directory - zip->directory_offset;

	if (start > 0 && (uint32_t)start == 0)
		return error_say(
			error, -EINVAL,
			"it is over 4 GiB without Zip64, as macOS writes it; unpack it with 'cat FILE | bsdtar -x', and pack the folder");

	int result = read_directory(zip, directory, bytes,
	                            is_64 ? field(end64, 32, 2) : field(end, 10, 2), error);

	if (result == 0)
		result = ignore(zip, MIN(offset + END_BYTES + field(end, 20, 2), length), length,
		                error);
	if (result == 0)
		result = ignore(zip, 0,
		                start + (zip->members.count ? zip->members.items->offset
		                                            : zip->directory_offset),
		                error);

	/* OneDrive says that there are 0 disks, in the locator's last field. */
	input_narrow(zip->input, start, offset + END_BYTES - start);
	if (is_64)
		input_patch(zip->input, offset - start - 4, 1);
	return result;
}

int zip_open(struct input *input, struct warnings *warnings, const char *label, struct zip **out,
             struct error *error)
{
	const size_t room = END64_BYTES + LOCATOR_BYTES;
	size_t bytes = MIN(input_length(input), TAIL_BYTES);
	uint64_t tail_offset = input_length(input) - bytes;
	AUTO_FREE uint8_t *tail = calloc(room + bytes, 1);
	AUTO(zip) zip = calloc(1, sizeof(*zip));
	int result = tail && zip ? input_read_at(input, tail_offset, tail + room, bytes) : -ENOMEM;
	ssize_t at = (ssize_t)bytes - END_BYTES;

	if (result < 0)
		return error_set(error, result, "cannot read");
	while (at >= 0 && memcmp(tail + room + at, "PK\5\6", 4) != 0)
		at--;
	zip->input = input;
	zip->warnings = warnings;
	zip->label = label;
	result = at < 0 ? -ENOMSG
	                : follow_end_record(zip, tail + room + at, tail_offset + at, error);
	if (result == 0)
		*out = TAKE(zip);
	return result;
}

void zip_close(struct zip *zip)
{
	if (zip)
		free(zip->members.items);
	free(zip);
}

size_t zip_members_left(const struct zip *zip)
{
	return zip->members.count - zip->checked_count;
}

static bool read_text(struct zip *zip, uint64_t offset, char *text, size_t bytes, uint32_t crc)
{
	text[bytes] = '\0';
	return input_read_at(zip->input, offset, text, bytes) == 0 &&
	       crc32(0, (uint8_t *)text, bytes) == crc;
}

int zip_next(struct zip *zip, const char **name, const char **target, struct error *error)
{
	assert(zip_members_left(zip) > 0);

	const struct zip_member *member = &zip->members.items[zip->checked_count++];
	uint8_t header[LOCAL_BYTES];

	if (input_read_at(zip->input, member->offset, header, sizeof(header)) < 0 ||
	    !read_text(zip, member->offset + LOCAL_BYTES, zip->name, field(header, 26, 2),
	               member->name_crc))
		return damaged(error);

	uint64_t data = member->offset + LOCAL_BYTES + field(header, 26, 2) + field(header, 28, 2);
	bool is_stored_link = *target && field(header, 8, 2) == 0;

	if (is_stored_link && !read_text(zip, data, zip->target,
	                                 MIN(member->stored_bytes, PATH_MAX - 1), member->data_crc))
		return damaged(error);
	zip->is_utf8 = field(header, 6, 2) & FLAG_UTF8;
	if (zip->is_utf8) {
		*name = zip->name;
		*target = is_stored_link ? zip->target : *target;
	}
	return ignore(zip, data + member->stored_bytes,
	              zip_members_left(zip) ? member[1].offset : zip->directory_offset, error);
}

const char *zip_legacy_name(const struct zip *zip)
{
	return zip->is_utf8 ? NULL : zip->name;
}
