#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/command.h"
#include "image/reindex.h"

/* The index holds every name, so it is no more open than its image. */
static void adopt_privacy_of(const char *location)
{
	struct stat image;

	if (!store_is_url(location) && stat(location, &image) == 0)
		umask(umask(0) | (~image.st_mode & (S_IRWXG | S_IRWXO)));
}

static int write_index(struct image *image, const char *location,
                       const struct store_options *store_options, struct error *error)
{
	AUTO(progress) progress = progress_start();
	AUTO(sink) sink = NULL;
	struct sink_options options = {
		.replace = true,
		.expected_bytes = index_summary(image->index)->index_bytes,
		.store = *store_options,
	};
	int status = sink_open(location, &options, &sink, error);

	if (status == 0)
		status = reindex_image(image, sink, progress, error);
	return status < 0 ? status : sink_commit(sink, "", 0, error);
}

static int make_index(const struct arguments *arguments, struct error *error)
{
	const char *source = arguments->operands[0];
	struct store_options options =
		store_options_uncached(arguments->settings.mount.source.store);
	AUTO_FREE char *location = image_index_location(source);
	AUTO(image) image = NULL;

	int status = location ? image_open_unindexed(source, &options, &image, error)
	                      : error_no_memory(error);

	if (status == -EEXIST) {
		log_notice("%s", error->message);
		return 0;
	}
	adopt_privacy_of(source);
	if (status == 0)
		status = write_index(image, location, &options, error);
	if (status < 0)
		return status;

	fputs("Wrote ", stdout);
	text_print(stdout, store_name(image->store));
	printf(INDEX_SUFFIX ": %" PRIu64 " files, %s\n", index_summary(image->index)->file_count,
	       size_format(index_summary(image->index)->index_bytes).text);
	return 0;
}

const struct command index_command = {
	.name = "index",
	.summary = "index an image that mksquashfs made",
	.help = "Usage: stridefs index [OPTION]... IMAGE\n"
		"Read all of a plain SquashFS, and write IMAGE" INDEX_SUFFIX
		" beside it. With that file\n"
		"the image mounts at once, also from S3 or HTTP, and its data have checksums; until then\n"
		"they have none. The image is not changed, and an older index is replaced.\n"
		"IMAGE is a path or an s3:// URL.\n\n" SETTINGS_HELP "\n"
		"Example:\n"
		"  stridefs index coco.squashfs\n",
	.takes_settings = true,
	.operands = {1, 1, "an image"},
	.run = make_index,
};
