/* The state that the stages of one pack share. */
#pragma once

#include "pack/excludes.h"
#include "pack/pack.h"
#include "pack/sources.h"

/* An archive that was found in a source folder, to be unpacked in @parent. */
struct found_archive {
	char *path;
	uint32_t parent;
};

struct packer {
	const struct pack_options *options;
	const char *temp_dir;
	struct progress *progress;
	struct warnings warnings;
	struct excludes excludes;
	struct tree tree;
	struct sources sources;
	ARRAY(struct found_archive) found_archives;
	struct data *data;
};
