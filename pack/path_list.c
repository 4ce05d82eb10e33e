#include "pack/path_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t"

struct list_reader {
	struct packer *packer;
	char *working_folder;
	char **real_paths; /* of the sources */
	uint64_t line_number;
	uint64_t found_count;
	void (*visit)(void *context, uint32_t entry);
	void *context;
};

static const char *without_dots(const char *path)
{
	while (path[0] == '.' && (path[1] == '/' || !path[1]))
		path += 1 + strspn(path + 1, "/");
	return path;
}

/* What follows @folder in @path, or NULL if it does not begin with it. */
static const char *below(const char *folder, const char *path)
{
	size_t bytes = folder ? strlen(folder) : 0;

	while (bytes > 0 && folder[bytes - 1] == '/')
		bytes--;
	if (!folder || strncmp(path, folder, bytes) != 0 ||
	    (bytes && path[bytes] && path[bytes] != '/'))
		return NULL;
	return *folder ? path + bytes + strspn(path + bytes, "/") : path;
}

/* A path starts at the image's root, or with a source as it was typed or in full. */
static uint32_t find_exactly(struct list_reader *reader, const char *path)
{
	const struct sources *sources = &reader->packer->sources;
	const char *relative = below(reader->working_folder, path) ?: without_dots(path);
	uint32_t entry = tree_resolve(sources->tree, ROOT_ENTRY, path);

	for (size_t i = 0; i < sources->paths.count && entry == NO_ENTRY; i++) {
		const char *typed = without_dots(sources->paths.items[i]);
		const char *rest = below(reader->real_paths[i], path)
		                           ?: below(typed, *typed == '/' ? path : relative);

		if (rest)
			entry = tree_resolve(sources->tree,
			                     sources->folder_is_root ? ROOT_ENTRY : i + 1, rest);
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
	size_t count = packer->sources.paths.count;
	AUTO_FREE char *working_folder = get_current_dir_name();
	AUTO_FREE char **real_paths = calloc(count + 1, sizeof(*real_paths));
	struct list_reader reader = {packer, working_folder, real_paths, .visit = visit,
	                             .context = context};
	FILE *file = real_paths ? fopen(packer->options->order_file, "re") : NULL;

	if (!file)
		return error_set(error, -errno, "cannot read %s", packer->options->order_file);
	for (size_t i = 0; i < count; i++)
		real_paths[i] = realpath(packer->sources.paths.items[i], NULL);

	int result = read_lines(&reader, file, error);

	for (size_t i = 0; i < count; i++)
		free(real_paths[i]);
	fclose(file);
	return result;
}
