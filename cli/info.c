#include <inttypes.h>
#include <stdio.h>

#include "base/size.h"
#include "base/text.h"
#include "cli/command.h"
#include "image/image.h"

static const char *index_place(const struct image *image)
{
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
	printf(", \"index\": \"%s\"", index_place(image));
	printf(", \"compressor\": \"%s\"", superblock_codec_name(image->superblock.codec));
	printf(", \"block_bytes\": %u", image->superblock.block_bytes);
	printf(", \"source_order\": %s", summary->has_source_order ? "true" : "false");
	printf(", \"checksums\": %s}\n", summary->has_checksums ? "true" : "false");
}

static void print_text(const struct image *image)
{
	const struct index_summary *summary = index_summary(image->index);

	fputs("Image:       ", stdout);
	text_print(stdout, store_name(image->store));
	printf("\nFormat:      %s %u\n",
	       summary->foreign ? "plain SquashFS, index of format" : "stridefs", summary->version);
	printf("Identity:    %016" PRIx64 "%016" PRIx64 "\n", summary->identity[1],
	       summary->identity[0]);
	printf("Files:       %" PRIu64 "\n", summary->file_count);
	printf("Folders:     %" PRIu64 "\n", summary->folder_count - 1);
	printf("File data:   %s", size_format(summary->file_bytes).text);
	if (summary->disk_order_count > 0)
		printf(", %s a file",
		       size_format(summary->file_bytes / summary->disk_order_count).text);
	printf("\nImage size:  %s\n", size_format(store_size(image->store)).text);
	printf("Index:       %s, %s\n", size_format(summary->index_bytes).text,
	       !summary->foreign    ? "inside the image"
	       : image->index_store ? "beside the image"
	                            : "built in memory");
	printf("Compressor:  %s, in blocks of %s\n", superblock_codec_name(image->superblock.codec),
	       size_format(image->superblock.block_bytes).text);
	printf("Checksums:   %s\n", summary->has_checksums ? "XXH3" : "none");
	printf("Listings:    sorted%s\n", summary->has_source_order ? ", or as in the source" : "");
}

static int info(const struct arguments *arguments, struct error *error)
{
	AUTO(image) image = NULL;
	int status =
		image_open(arguments->operands[0], &arguments->settings.mount.store, &image, error);

	if (status == 0)
		(command_option(arguments, 'j') ? print_json : print_text)(image);
	return status;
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
