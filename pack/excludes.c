#include "pack/excludes.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

int excludes_add(struct excludes *excludes, const char *typed, struct error *error)
{
	const char *text = typed + (strncmp(typed, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
	const char *start = text + (strncmp(text, "./", 2) == 0 ? 2 : *text == '/');
	size_t bytes = strlen(start);

	/* Patterns are often read from a list, with whatever its lines end in. */
	while (bytes > 0 && strchr(" \t\r", start[bytes - 1]) &&
	       (bytes < 2 || start[bytes - 2] != '\\'))
		bytes--;

	bool folders_only = bytes > 0 && start[bytes - 1] == '/';
	AUTO_FREE char *glob = strndup(start, bytes - folders_only);

	if (!glob)
		return error_no_memory(error);

	struct exclude added = {typed, glob, start != text || strchr(glob, '/'), folders_only,
	                        false};

	if (array_push(&excludes->patterns, added) < 0)
		return error_no_memory(error);
	glob = NULL;
	return 0;
}

/* A '*' may span folders, as it does for tar, and a pair of them may stand for none. */
static bool matches_path(const char *glob, const char *path)
{
	char shorter[PATH_MAX];

	for (const char *pair = glob; (pair = strstr(pair, "**/")); pair++)
		if ((pair == glob || pair[-1] == '/') &&
		    snprintf(shorter, sizeof(shorter), "%.*s%s", (int)(pair - glob), glob,
		             pair + 3) < PATH_MAX &&
		    fnmatch(shorter, path, 0) == 0)
			return true;
	return fnmatch(glob, path, 0) == 0;
}

bool excludes_match(struct excludes *excludes, const struct tree *tree, uint32_t parent,
                    const char *name, size_t name_bytes, bool is_folder)
{
	char path[2 * PATH_MAX];
	bool excluded = false;

	if (excludes->patterns.count == 0)
		return false;

	char *own_name = strchr(tree_path(tree, ROOT_ENTRY, parent, path), '\0');

	if (parent != ROOT_ENTRY)
		*own_name++ = '/';
	*(char *)mempcpy(own_name, name, MIN(name_bytes, PATH_MAX - 1)) = '\0';

	for (size_t i = 0; i < excludes->patterns.count; i++) {
		struct exclude *pattern = &excludes->patterns.items[i];

		if ((is_folder || !pattern->folders_only) &&
		    matches_path(pattern->glob, pattern->is_path ? path : own_name))
			excluded = pattern->used = true;
	}
	return excluded;
}

void excludes_warn_of_unused(const struct excludes *excludes, struct warnings *warnings)
{
	for (size_t i = 0; i < excludes->patterns.count; i++) {
		const struct exclude *pattern = &excludes->patterns.items[i];

		if (!pattern->used)
			warnings_add(warnings, WARNING_ADVICE, "--exclude '%s' matched nothing%s",
			             pattern->typed,
			             pattern->is_path ? " (paths start at the image's root)" : "");
	}
}

void excludes_release(struct excludes *excludes)
{
	for (size_t i = 0; i < excludes->patterns.count; i++)
		free(excludes->patterns.items[i].glob);
	free(excludes->patterns.items);
}
