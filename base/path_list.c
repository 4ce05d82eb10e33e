#include "base/path_list.h"

#include <limits.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"

#define BLANKS " \t"

int path_list_read(FILE *file, const char *name,
                   int (*visit)(void *context, const char *line, uint64_t number), void *context,
                   struct error *error)
{
	AUTO_FREE char *text = NULL;
	size_t capacity = 0;
	ssize_t bytes;

	for (uint64_t number = 1; (bytes = getline(&text, &capacity, file)) >= 0; number++) {
		char *rest;

		if (strlen(text) != (size_t)bytes)
			return error_say(
				error, -EINVAL,
				"%s has zero bytes; save it as UTF-8, with one path a line", name);
		for (char *line = strtok_r(text, "\r\n", &rest); line;
		     line = strtok_r(NULL, "\r\n", &rest)) {
			if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
				line += strlen(BYTE_ORDER_MARK);

			int status = line[strspn(line, BLANKS)] ? visit(context, line, number) : 0;

			if (status < 0)
				return status;
		}
	}
	return ferror(file) ? error_set(error, -errno, "cannot read %s", name) : 0;
}

/* Blanks, quotes and backslashes may be part of a name. */
bool path_list_try(const char *line, bool (*try)(void *context, const char *path), void *context)
{
	char path[2 * PATH_MAX];

	if (try(context, line))
		return true;
	line += strspn(line, BLANKS);

	size_t bytes = strlen(line);

	while (bytes > 0 && strchr(BLANKS, line[bytes - 1]))
		bytes--;
	if (bytes > 2 && strchr("\"'", line[0]) && line[bytes - 1] == line[0]) {
		line++;
		bytes -= 2;
	}
	snprintf(path, sizeof(path), "%.*s", (int)MIN(bytes, sizeof(path)), line);
	if (try(context, path))
		return true;
	for (char *at = path; (at = strchr(at, '\\'));)
		*at = '/';
	return try(context, path);
}

const char *path_without_dots(const char *path)
{
	while (path[0] == '.' && (path[1] == '/' || !path[1]))
		path += 1 + strspn(path + 1, "/");
	return path;
}

const char *path_below(const char *folder, const char *path)
{
	size_t bytes = folder ? strlen(folder) : 0;

	while (bytes > 0 && folder[bytes - 1] == '/')
		bytes--;
	if (!folder || strncmp(path, folder, bytes) != 0 ||
	    (bytes && path[bytes] && path[bytes] != '/'))
		return NULL;
	return *folder ? path + bytes + strspn(path + bytes, "/") : path;
}
