#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "base/text.h"
#include "cli/command.h"
#include "image/merge.h"
#include "image/walk.h"

#define DELETIONS_SHOWN 10

struct deletions {
	bool as_json;
	uint64_t count;
};

/* The contents of a folder are shown as its path and a slash. */
static int print_deletion(void *context, UNUSED const struct node *node, const char *path,
                          struct error *error)
{
	struct deletions *deletions = context;
	const char *name = basename(path);
	bool is_opaque = strcmp(name, OPAQUE_MARK) == 0;

	if (!is_opaque &&
	    (!merge_is_whiteout(name) || merge_is_whiteout(name + strlen(WHITEOUT_PREFIX))))
		return 0;

	AUTO_FREE char *deleted = text_format("%.*s%s", (int)(name - path), path,
	                                      !is_opaque     ? name + strlen(WHITEOUT_PREFIX)
	                                      : name == path ? "./"
	                                                     : "");

	if (!deleted)
		return error_no_memory(error);
	if (deletions->as_json) {
		fputs(deletions->count ? ", " : "", stdout);
		text_print_json(stdout, deleted);
	} else if (deletions->count < DELETIONS_SHOWN) {
		fputs(deletions->count ? "             " : "Deletions:   ", stdout);
		text_print(stdout, deleted);
		putchar('\n');
	}
	deletions->count++;
	return 0;
}

static int print_deletions(struct index *index, bool as_json, struct error *error)
{
	struct deletions deletions = {as_json, 0};
	struct node root;
	int status =
		index_summary(index)->whiteout_count && index_node(index, ROOT_NODE, &root) == 0
			? walk_tree(index, &root,
	                            &(struct visitor){&deletions, .visit = print_deletion}, error)
			: 0;

	if (as_json)
		puts("]}");
	else if (deletions.count > DELETIONS_SHOWN)
		printf("             and %" PRIu64 " more, which --json lists\n",
		       deletions.count - DELETIONS_SHOWN);
	return status;
}

static const char *place_of_index(const struct image *image)
{
	if (index_summary(image->index)->is_loose)
		return "listing";
	if (!index_summary(image->index)->foreign)
		return "inside";
	return image->index_store ? "beside" : "memory";
}

static void print_json(const struct image *image)
{
	const struct index_summary *summary = index_summary(image->index);

	fputs("{\"image\": ", stdout);
	text_print_json(stdout, store_name(image->store));
	printf(", \"format\": %u", summary->version);
	printf(", \"identity\": \"%016" PRIx64 "%016" PRIx64 "\"", summary->identity[1],
	       summary->identity[0]);
	printf(", \"files\": %" PRIu64, summary->file_count);
	printf(", \"folders\": %" PRIu64, summary->folder_count - 1);
	printf(", \"file_bytes\": %" PRIu64, summary->file_bytes);
	printf(", \"image_bytes\": %" PRIu64, store_size(image->store));
	printf(", \"index_bytes\": %" PRIu64, summary->index_bytes);
	printf(", \"index\": \"%s\"", place_of_index(image));
	printf(", \"compressor\": \"%s\"",
	       summary->is_loose ? "none" : superblock_codec_name(image->superblock.codec));
	printf(", \"block_bytes\": %u", image->superblock.block_bytes);
	printf(", \"source_order\": %s", summary->has_source_order ? "true" : "false");
	printf(", \"checksums\": %s, \"deletions\": [", summary->has_checksums ? "true" : "false");
}

static void print_storage(const struct image *image)
{
	const struct index_summary *summary = index_summary(image->index);

	printf("Image size:  %s\n", size_format(store_size(image->store)).text);
	printf("Index:       %s, %s\n", size_format(summary->index_bytes).text,
	       !summary->foreign    ? "inside the image"
	       : image->index_store ? "beside the image"
	                            : "built in memory");
	printf("Compressor:  %s, in blocks of %s\n", superblock_codec_name(image->superblock.codec),
	       size_format(image->superblock.block_bytes).text);
}

static void print_text(const struct image *image)
{
	const struct index_summary *summary = index_summary(image->index);

	fputs("Image:       ", stdout);
	text_print(stdout, store_name(image->store));
	printf("\nFormat:      %s %u\n",
	       summary->is_loose  ? "loose files, listing of format"
	       : summary->foreign ? "plain SquashFS, index of format"
	                          : "stridefs",
	       summary->version);
	printf("Identity:    %016" PRIx64 "%016" PRIx64 "\n", summary->identity[1],
	       summary->identity[0]);
	printf("Files:       %" PRIu64 "\n", summary->file_count);
	printf("Folders:     %" PRIu64 "\n", summary->folder_count - 1);
	printf("File data:   %s", size_format(summary->file_bytes).text);
	if (summary->disk_order_count > 0)
		printf(", %s a file",
		       size_format(summary->file_bytes / summary->disk_order_count).text);
	putchar('\n');
	if (!summary->is_loose)
		print_storage(image);
	printf("Checksums:   %s\n", summary->has_checksums ? "XXH3" : "none");
	printf("Listings:    sorted%s\n", summary->has_source_order ? ", or as in the source" : "");
}

static int info(const struct arguments *arguments, struct error *error)
{
	AUTO(image) image = NULL;
	int status = source_open_alone(arguments->operands[0], &arguments->settings.mount.source,
	                               &image, error);
	bool as_json = command_option(arguments, 'j');

	if (status < 0)
		return status;
	(as_json ? print_json : print_text)(image);
	return print_deletions(image->index, as_json, error);
}

const struct command info_command = {
	.name = "info",
	.summary = "describe an image",
	.help = "Usage: stridefs info [OPTION]... IMAGE\n"
		"Describe an image: its files, sizes, index and checksums. IMAGE is a path or a URL.\n\n"
		"  --json            print one JSON object\n" SETTINGS_HELP "\n"
		"Example:\n"
		"  stridefs info imagenet.sqfs\n",
	.long_options = (const struct option[]){{"json", no_argument, NULL, 'j'}, {0}},
	.takes_settings = true,
	.operands = {1, 1, "an image"},
	.run = info,
};
