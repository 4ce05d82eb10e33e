#include "cache/predict/sequence.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_DIGITS 18

int named_file_read(struct named_file *file, struct index *index, uint32_t node)
{
	int status = index_node(index, node, &file->node);

	if (status < 0 || (status = index_name(index, &file->node, file->name)) < 0)
		return status;

	const char *name = file->name, *dot = strrchr(name, '.');
	size_t end = file->extension_at = dot ? (size_t)(dot - name) : strlen(name);

	while (end > 0 && !isdigit((unsigned char)name[end - 1]))
		end--;

	size_t at = end;

	while (at > 0 && isdigit((unsigned char)name[at - 1]))
		at--;

	/* Padded numbers sort as their paths do. */
	if (end - at > MAX_DIGITS || (end - at > 1 && name[at] == '0'))
		at = end;
	file->digits_at = at;
	file->digits_end = end;
	file->number = at < end ? strtoull(name + at, NULL, 10) : 0;
	return 0;
}

static bool is_numbered(const struct named_file *file)
{
	return file->digits_at < file->digits_end;
}

bool sequence_joins(enum sequence_kind kind, const struct named_file *a, const struct named_file *b)
{
	if (kind == BY_PATH)
		return strcasecmp(a->name + a->extension_at, b->name + b->extension_at) == 0;
	return is_numbered(a) && is_numbered(b) && a->node.parent == b->node.parent &&
	       a->digits_at == b->digits_at && memcmp(a->name, b->name, a->digits_at) == 0 &&
	       strcmp(a->name + a->digits_end, b->name + b->digits_end) == 0;
}

uint64_t sequence_place(enum sequence_kind kind, const struct named_file *file)
{
	return kind == BY_PATH ? file->node.number : file->number;
}

static int file_by_path(struct index *index, const struct named_file *member, uint64_t place,
                        uint32_t *node)
{
	struct named_file file;

	if (place >= index_summary(index)->node_count || named_file_read(&file, index, place) < 0 ||
	    !S_ISREG(file.node.mode) || !sequence_joins(BY_PATH, &file, member))
		return -ENOENT;
	*node = file.node.number;
	return 0;
}

static int file_by_number(struct index *index, const struct named_file *member, uint64_t place,
                          uint32_t *node)
{
	char name[2 * MAX_NAME_BYTES + 32];
	struct node folder, file;

	snprintf(name, sizeof(name), "%.*s%" PRIu64 "%s", member->digits_at, member->name, place,
	         member->name + member->digits_end);
	if (index_node(index, member->node.parent, &folder) < 0 ||
	    index_lookup(index, &folder, name, &file) < 0)
		return -ENOENT;
	*node = file.number;
	return 0;
}

int sequence_file(enum sequence_kind kind, struct index *index, const struct named_file *member,
                  uint64_t place, uint32_t *node)
{
	return kind == BY_PATH ? file_by_path(index, member, place, node)
	                       : file_by_number(index, member, place, node);
}
