/* Packs folders and archives into one image. */
#pragma once

#include "pack/options.h"

struct pack_summary {
	uint64_t file_count;
	uint64_t folder_count; /* without the root */
	uint64_t link_count;
	uint64_t copy_count;
	uint64_t file_bytes;
	uint64_t image_bytes;
	bool source_is_unsorted; /* and the image has its order */
};

/* Logs warnings as it goes. After a failure the image's name is as it was. */
int pack_image(const struct pack_options *options, struct pack_summary *summary,
               struct error *error);
