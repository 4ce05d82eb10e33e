#include "pack/path_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t"

/* What a path may begin with to name a source folder, as typed or in full, and that folder. */
struct prefix {
	char *text;
	uint32_t entry;
};

struct list_reader {
	struct packer *packer;
	ARRAY(struct prefix) prefixes;
	uint64_t line_number;
	uint64_t found_count;
	void (*visit)(void *context, uint32_t entry);
	void *context;
};

static const char *without_dots(const char *path)
{
	while (strncmp(path, "./", 2) == 0)
		path += 1 + strspn(path + 1, "/");
	return path;
}

/* Takes @text over. */
static int add_prefix(struct list_reader *reader, char *text, uint32_t entry)
{
	if (!text)
		return -ENOMEM;
	for (size_t end = strlen(text); end > 0 && text[end - 1] == '/';)
		text[--end] = '\0';
	if (array_push(&reader->prefixes, (struct prefix){text, entry}) == 0)
		return 0;
	free(text);
	return -ENOMEM;
}

static int add_prefixes(struct list_reader *reader)
{
	const struct sources *sources = &reader->packer->sources;
	AUTO_FREE char *here = get_current_dir_name();
	int result = 0;

	for (size_t i = 0; i < sources->folders.count && result == 0; i++) {
		const char *typed = without_dots(sources->folders.items[i]);
		uint32_t entry = sources->folder_is_root ? ROOT_ENTRY : i + 1;
		char *full = realpath(sources->folders.items[i], NULL);

		if (full)
			result = add_prefix(reader, full, entry);
		if (result == 0 && *typed)
			result = add_prefix(reader, strdup(typed), entry);
		if (result == 0 && here && *typed != '/')
			result = add_prefix(
				reader, text_format("%s/%s", here, strcmp(typed, ".") ? typed : ""),
				entry);
	}
	return result;
}

static uint32_t find_exactly(struct list_reader *reader, const char *path)
{
	const struct tree *tree = &reader->packer->tree;
	uint32_t entry = tree_resolve(tree, ROOT_ENTRY, path);

	path = without_dots(path);
	for (size_t i = 0; i < reader->prefixes.count && entry == NO_ENTRY; i++) {
		const struct prefix *prefix = &reader->prefixes.items[i];
		size_t bytes = strlen(prefix->text);

		if (strncmp(path, prefix->text, bytes) == 0 && (path[bytes] == '/' || !path[bytes]))
			entry = tree_resolve(tree, prefix->entry,
			                     path + bytes + strspn(path + bytes, "/"));
	}
	return entry;
}

/* Blanks, quotes and backslashes may be part of a name, so the line is first tried as it stands. */
static uint32_t find(struct list_reader *reader, const char *line)
{
	char path[SOURCE_PATH_BYTES];
	uint32_t entry = find_exactly(reader, line);

	if (entry != NO_ENTRY)
		return entry;
	line += strspn(line, BLANKS);

	size_t bytes = strlen(line);

	while (strchr(BLANKS, line[bytes - 1]))
		bytes--;
	if (bytes > 2 && strchr("\"'", line[0]) && line[bytes - 1] == line[0]) {
		line++;
		bytes -= 2;
	}
	snprintf(path, sizeof(path), "%.*s", (int)MIN(bytes, sizeof(path)), line);
	entry = find_exactly(reader, path);
	for (char *at = path; (at = strchr(at, '\\'));)
		*at = '/';
	return entry != NO_ENTRY ? entry : find_exactly(reader, path);
}

static void read_path(struct list_reader *reader, const char *line)
{
	if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		line += strlen(BYTE_ORDER_MARK);
	if (!line[strspn(line, BLANKS)])
		return;

	uint32_t entry = find(reader, line);

	if (entry != NO_ENTRY) {
		reader->found_count += S_ISREG(tree_inode(&reader->packer->tree, entry)->mode);
		reader->visit(reader->context, entry);
	} else if (line[0] != '#') {
		warnings_add(&reader->packer->warnings, WARNING_UNKNOWN_PATH,
		             "%s:%" PRIu64 ": %s is not in the image",
		             reader->packer->options->order_file, reader->line_number, line);
	}
}

static int read_lines(struct list_reader *reader, FILE *file, struct error *error)
{
	const char *name = reader->packer->options->order_file;
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;
	ssize_t bytes;

	while ((bytes = getline(&line, &capacity, file)) >= 0) {
		char *rest;

		reader->line_number++;
		if (strlen(line) != (size_t)bytes)
			return error_say(
				error, -EINVAL,
				"%s has zero bytes; save it as UTF-8, with one path a line", name);
		for (char *path = strtok_r(line, "\r\n", &rest); path;
		     path = strtok_r(NULL, "\r\n", &rest))
			read_path(reader, path);
	}
	if (ferror(file))
		return error_set(error, -errno, "cannot read %s", name);
	if (reader->found_count == 0)
		return error_say(
			error, -ENOENT,
			"%s names no file of the image; it takes one path a line, from the image's root",
			name);
	return 0;
}

int path_list_read(struct packer *packer, void (*visit)(void *context, uint32_t entry),
                   void *context, struct error *error)
{
	struct list_reader reader = {.packer = packer, .visit = visit, .context = context};
	FILE *file = fopen(packer->options->order_file, "re");

	if (!file)
		return error_set(error, -errno, "cannot read %s", packer->options->order_file);

	int result = add_prefixes(&reader) < 0 ? error_no_memory(error)
	                                       : read_lines(&reader, file, error);

	for (size_t i = 0; i < reader.prefixes.count; i++)
		free(reader.prefixes.items[i].text);
	free(reader.prefixes.items);
	fclose(file);
	return result;
}
