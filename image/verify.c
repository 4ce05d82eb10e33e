#include "image/verify.h"

#include <string.h>
#include <sys/stat.h>

#include "image/scan.h"
#include "image/superblock.h"
#include "image/tour.h"
#include "image/walk.h"

struct verifier {
	struct index *index;
	struct tour *tour;
	struct progress *progress;
	void (*report)(void *context, enum damage damage, const char *path);
	void *context;
	struct verdict *verdict;
	uint32_t nodes_reached;
};

static int read_file(struct tour *tour, const struct node *file, struct error *error)
{
	struct tour_piece piece;
	int status = 0;

	for (uint64_t number = 0; status == 0 && number < node_block_count(file); number++)
		status = tour_read(tour, file, number, &piece, error);
	return status == -EIO ? 0 : status;
}

static int check_tables(struct image *image, struct verdict *verdict, struct error *error)
{
	const struct index_summary *summary = index_summary(image->index);
	const struct superblock *superblock = &image->superblock;
	uint64_t checksum = 0;

	if (summary->tables_checksum == 0)
		return 0;

	int status = scan_checksum(image->store, superblock->tables_offset, superblock->tables_end,
	                           -1, &checksum, error);

	verdict->tables_damaged = checksum != summary->tables_checksum;
	return status == -EIO ? 0 : status;
}

static void report(struct verifier *verifier, enum damage damage, const char *path)
{
	verifier->verdict->damaged_files += damage == DAMAGED_FILE;
	verifier->verdict->damaged_folders += damage == DAMAGED_FOLDER;
	progress_erase(verifier->progress);
	verifier->report(verifier->context, damage, path);
}

static void report_folder(void *context, const char *path)
{
	report(context, DAMAGED_FOLDER, path);
}

static int check_entry(void *context, const struct node *node, const char *path,
                       struct error *error)
{
	struct verifier *verifier = context;
	char target[MAX_TARGET_BYTES + 1];
	struct node inode;

	verifier->nodes_reached++;
	if (index_inode(verifier->index, node, &inode) < 0 ||
	    (S_ISLNK(node->mode) && index_target(verifier->index, node, target) < 0)) {
		report(verifier, DAMAGED_FILE, path);
		return 0;
	}
	if (S_ISREG(node->mode) && node->size > 0 && !tour_has_met(verifier->tour, node)) {
		int status = read_file(verifier->tour, node, error);

		if (status < 0)
			return status;
		verifier->verdict->index_damaged = true;
	}
	if (tour_found_damage(verifier->tour, node))
		report(verifier, DAMAGED_FILE, path);
	return 0;
}

static int check_tree(struct verifier *verifier, struct error *error)
{
	struct visitor visitor = {verifier, .visit = check_entry, .incomplete = report_folder};
	struct node root;
	int status = 0;

	if (index_node(verifier->index, ROOT_NODE, &root) == 0)
		status = walk_tree(verifier->index, &root, &visitor, error);
	else if ((status = index_outage(verifier->index, error)) == 0)
		report_folder(verifier, ".");
	if (verifier->nodes_reached + 1 != index_summary(verifier->index)->node_count ||
	    index_has_failed(verifier->index))
		verifier->verdict->index_damaged = true;
	return status;
}

int verify_image(struct image *image, struct progress *progress,
                 void (*report_damage)(void *context, enum damage damage, const char *path),
                 void *context, struct verdict *verdict, struct error *error)
{
	AUTO(tour) tour = tour_new(image, progress, "verifying");
	struct verifier verifier = {image->index, tour,    progress, report_damage,
	                            context,      verdict, 0};
	struct node file;
	int status = tour ? 0 : error_no_memory(error);

	*verdict = (struct verdict){0};
	while (status == 0 && tour_next_file(tour, &file))
		status = read_file(tour, &file, error);
	if (status == 0)
		status = index_outage(image->index, error);
	if (status == 0)
		status = check_tables(image, verdict, error);
	return status < 0 ? status : check_tree(&verifier, error);
}
