#include "image/verify.h"

#include "image/file_scan.h"
#include "image/scan.h"
#include "image/walk.h"

struct verifier {
	struct index *index;
	struct file_scan *files;
	const struct verify_options *options;
	struct verify_result *result;
	uint32_t nodes_reached;
};

static int read_file(struct file_scan *files, const struct node *file, struct error *error)
{
	struct file_block current;
	int status = 0;

	for (uint64_t number = 0; status == 0 && number < node_block_count(file); number++)
		status = file_scan_read(files, file, number, &current, error);
	return status == -EIO ? 0 : status;
}

static int check_tables(struct image *image, struct verify_result *result, struct error *error)
{
	const struct index_summary *summary = index_summary(image->index);
	const struct superblock *superblock = &image->superblock;
	uint64_t checksum = 0;

	if (summary->tables_checksum == 0)
		return 0;

	int status = scan_checksum(image->store, superblock->tables_offset, superblock->tables_end,
	                           -1, &checksum, error);

	result->tables_damaged = checksum != summary->tables_checksum;
	return status == -EIO ? 0 : status;
}

static void report(struct verifier *verifier, enum damage damage, const char *path)
{
	verifier->result->damaged_files += damage == DAMAGED_FILE;
	verifier->result->damaged_folders += damage == DAMAGED_FOLDER;
	progress_erase(verifier->options->progress);
	verifier->options->report(verifier->result, damage, path);
}

static void report_folder(void *context, const char *path)
{
	report(context, DAMAGED_FOLDER, path);
}

static bool cross_off(void *numbers, const struct node *entry, UNUSED const char *name)
{
	*(uint64_t *)numbers -= (uint64_t)entry->number * entry->number;
	return true;
}

/* Each entry once: a sum of squares finds that without memory, but for a crafted image. */
static void check_source_order(struct verifier *verifier, const struct node *folder)
{
	uint64_t numbers = 0;

	if (!S_ISDIR(folder->mode) || !index_summary(verifier->index)->has_source_order)
		return;
	for (uint64_t number = folder->first; number < folder->first + folder->size; number++)
		numbers += number * number;
	if (index_list_as_source(verifier->index, folder, 0, cross_off, &numbers) < 0 || numbers)
		verifier->result->index_damaged = true;
}

static int check_entry(void *context, const struct node *node, const char *path,
                       struct error *error)
{
	struct verifier *verifier = context;
	char target[MAX_TARGET_BYTES + 1];
	struct node inode;

	verifier->nodes_reached++;
	check_source_order(verifier, node);
	if (index_inode(verifier->index, node, &inode) < 0 ||
	    (S_ISLNK(node->mode) && index_target(verifier->index, node, target) < 0)) {
		report(verifier, DAMAGED_FILE, path);
		return 0;
	}
	if (S_ISREG(node->mode) && node->size > 0 &&
	    !file_scan_has_visited(verifier->files, node)) {
		int status = read_file(verifier->files, node, error);

		if (status < 0)
			return status;
		verifier->result->index_damaged = true;
	}
	if (file_scan_found_damage(verifier->files, node))
		report(verifier, DAMAGED_FILE, path);
	return 0;
}

static int check_tree(struct verifier *verifier, struct error *error)
{
	struct visitor visitor = {verifier, .visit = check_entry, .incomplete = report_folder};
	struct node root;
	int status = 0;

	if (index_node(verifier->index, ROOT_NODE, &root) == 0) {
		check_source_order(verifier, &root);
		status = walk_tree(verifier->index, &root, &visitor, error);
	} else if ((status = index_outage(verifier->index, error)) == 0) {
		report_folder(verifier, ".");
	}
	if (verifier->nodes_reached + 1 != index_summary(verifier->index)->node_count ||
	    index_has_failed(verifier->index))
		verifier->result->index_damaged = true;
	return status;
}

int verify_image(struct image *image, const struct verify_options *options,
                 struct verify_result *result, struct error *error)
{
	*result = (struct verify_result){0};

	/* First, so that its buffers are gone before the scan takes its own. */
	int status = check_tables(image, result, error);

	if (status < 0)
		return status;

	AUTO(file_scan)
	files = file_scan_new(image, options->memory_bytes, false, options->progress, "verifying");
	struct verifier verifier = {image->index, files, options, result, 0};

	if (!files)
		return error_no_memory(error);
	for (const struct listed_file *file; status == 0 && (file = file_scan_next(files));)
		status = read_file(files, &file->node, error);
	if (status == 0)
		status = index_outage(image->index, error);
	return status < 0 ? status : check_tree(&verifier, error);
}
