/* Makes a tree of the keys under a prefix. It is the same in whatever order they arrive. */
#include <string.h>

#include "pack/scan.h"
#include "store/s3/bucket.h"

static void leave_out(struct packer *packer, const char *key, const char *reason)
{
	warnings_add(&packer->warnings, WARNING_ODD_KEY, "leaving out %s%s: %s",
	             packer->sources.bucket->name, key, reason);
}

/* NULL if the key is a path. It may end in a slash. */
static const char *find_fault(const struct listed_object *object)
{
	if (strlen(object->key) != object->key_bytes || object->key_bytes >= PATH_MAX)
		return "no path can hold its key";
	for (const char *name = object->key; *name;) {
		size_t bytes = strcspn(name, "/");

		if (bytes > MAX_NAME_BYTES)
			return "a name may have at most 255 bytes";
		if (bytes <= 2 && strspn(name, ".") == bytes)
			return "its key has '//', '.' or '..' where a name should be";
		name += bytes + (name[bytes] == '/');
	}
	return NULL;
}

/* Moves @entry to its subfolder, which takes the place of any file of that name. */
static int enter_folder(struct packer *packer, uint32_t *entry, const char *name, size_t bytes,
                        struct error *error)
{
	struct tree *tree = &packer->tree;
	uint32_t parent = *entry, inode;
	char path[PATH_MAX];

	*entry = tree_find(tree, parent, name, bytes);
	if (*entry != NO_ENTRY && S_ISDIR(tree_inode(tree, *entry)->mode))
		return 0;

	int status = tree_add_inode(tree, &(struct stat){.st_mode = S_IFDIR | 0755}, NULL, &inode,
	                            error);

	if (status < 0 || *entry == NO_ENTRY)
		return status ?: tree_add_entry(tree, parent, name, bytes, inode, entry, error);
	leave_out(packer, tree_path(tree, ROOT_ENTRY, *entry, path), "a folder has the same name");
	tree_set_inode(tree, *entry, inode);
	return 0;
}

static int add_file(struct packer *packer, uint32_t folder, const char *name,
                    const struct listed_object *object, struct error *error)
{
	struct stat attributes = {.st_mode = S_IFREG | 0644, .st_size = (off_t)object->size};
	struct tree *tree = &packer->tree;
	uint32_t inode, entry = tree_find(tree, folder, name, strlen(name));

	if (entry != NO_ENTRY) {
		if (S_ISDIR(tree_inode(tree, entry)->mode))
			leave_out(packer, object->key, "a folder has the same name");
		return 0;
	}
	attributes.st_mtime = object->time;
	progress_add(packer->progress, 1, 0);
	return tree_add_inode(tree, &attributes, NULL, &inode, error)
	               ?: tree_add_entry(tree, folder, name, strlen(name), inode, &entry, error)
	               ?: sources_note_file(&packer->sources, entry, 0, object->stamp, error);
}

static bool is_the_image(const struct packer *packer, const char *key)
{
	const char *image = packer->options->image, *prefix = packer->sources.bucket->name;

	return strncmp(image, prefix, strlen(prefix)) == 0 &&
	       strcmp(image + strlen(prefix), key) == 0;
}

static int add_object(void *context, const struct listed_object *object, struct error *error)
{
	struct packer *packer = context;
	const char *name = object->key, *fault = find_fault(object);
	uint32_t folder = ROOT_ENTRY;
	int status = scan_may_go_on(packer, packer->sources.bucket->name, error);

	if (is_the_image(packer, name))
		return status;
	for (size_t bytes; status == 0 && !fault && *name; name += bytes + 1) {
		bytes = strcspn(name, "/");
		if (excludes_match(&packer->excludes, &packer->tree, folder, name, bytes,
		                   name[bytes]))
			return 0;
		if (!name[bytes] && !object->is_cold)
			return add_file(packer, folder, name, object, error);
		if (!name[bytes])
			fault = "it is in cold storage, and has not been restored";
		else
			status = enter_folder(packer, &folder, name, bytes, error);
	}
	if (status == 0 && (fault || object->size > 0))
		leave_out(packer, object->key,
		          fault ?: "its key ends in a slash, and so names a folder");
	return status;
}

int scan_bucket(struct packer *packer, struct error *error)
{
	struct tree *tree = &packer->tree;
	int status = bucket_list(bucket_of(packer->sources.bucket), add_object, packer, error);

	if (status == 0 && tree->entries.count == 1)
		return error_say(error, -ENOENT, "there are no objects under %s",
		                 packer->sources.bucket->name);

	/* A folder has the time of the newest file in it. Entries come after their folders. */
	for (uint32_t entry = tree->entries.count - 1; status == 0 && entry > ROOT_ENTRY; entry--) {
		uint32_t parent = tree->entries.items[entry].parent;
		struct stat folder = {.st_mode = S_IFDIR | 0755};

		folder.st_mtime =
			MAX(tree_inode(tree, parent)->mtime, tree_inode(tree, entry)->mtime);
		tree_describe_folder(tree, parent, &folder);
	}
	return status;
}
