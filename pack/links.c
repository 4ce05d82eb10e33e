#include "pack/links.h"

#include <string.h>

bool links_leaves_tree(const struct tree *tree, uint32_t entry)
{
	const char *target = tree_target(tree, tree_inode(tree, entry));

	for (; strncmp(target, "../", 3) == 0; target += 3) {
		entry = tree->entries.items[entry].parent;
		if (entry == ROOT_ENTRY)
			return true;
	}
	return *target == '/';
}

static bool resolves_alike(const struct packer *packer, uint32_t entry, const struct stat *target)
{
	const struct tree *tree = &packer->tree;
	uint32_t reached = tree_resolve(tree, tree->entries.items[entry].parent,
	                                tree_target(tree, tree_inode(tree, entry)));
	char path[SOURCE_PATH_BYTES];
	struct stat status;

	if (reached == NO_ENTRY || (reached == ROOT_ENTRY && !packer->sources.folder_is_root))
		return false;
	return stat(sources_path(&packer->sources, reached, path), &status) == 0 &&
	       status.st_dev == target->st_dev && status.st_ino == target->st_ino;
}

/* Whether the folder that @entry points to holds one of the folders by which @entry was reached. */
static bool leads_round(const struct packer *packer, uint32_t entry, const char *link_path)
{
	const struct entry *entries = packer->tree.entries.items;
	AUTO_FREE char *target = realpath(link_path, NULL);
	size_t bytes = target ? strlen(target) : 0;

	while (target && entry != ROOT_ENTRY) {
		char path[SOURCE_PATH_BYTES];

		entry = entries[entry].parent;
		if (entry == ROOT_ENTRY && !packer->sources.folder_is_root)
			break;

		AUTO_FREE char *above = realpath(sources_path(&packer->sources, entry, path), NULL);

		if (above && strncmp(above, target, bytes) == 0 &&
		    (bytes == 1 || above[bytes] == '/' || above[bytes] == '\0'))
			return true;
	}
	return false;
}

int links_check(struct packer *packer, uint32_t entry, bool *replace, struct stat *target,
                struct error *error)
{
	const char *text = tree_target(&packer->tree, tree_inode(&packer->tree, entry));
	const char *fault = NULL;
	char path[SOURCE_PATH_BYTES];
	int code = stat(sources_path(&packer->sources, entry, path), target) < 0 ? errno : 0;

	if (code == ENOENT || code == ENOTDIR)
		fault = "is dangling";
	else if (code == ELOOP)
		fault = "is a loop";
	else if (code)
		return error_set(error, -code, "cannot follow %s -> %s", path, text);
	else if (S_ISDIR(target->st_mode) && leads_round(packer, entry, path))
		fault = "is a loop: it leads to a folder that holds it";
	else if (!S_ISDIR(target->st_mode) && !S_ISREG(target->st_mode))
		fault = "leads to a device, FIFO or socket";

	if (fault)
		warnings_add(&packer->warnings, WARNING_BROKEN_LINK, "the link %s -> %s %s", path,
		             text, fault);
	*replace = !fault && !resolves_alike(packer, entry, target);
	return interrupt_check(packer->options->interrupted, path, error);
}
