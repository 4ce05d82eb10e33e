/* What the stages of one pack share. pack.c sets the fields; each part has a module of its own. */
#pragma once

#include "image/output.h"
#include "pack/catalog.h"
#include "pack/excludes.h"
#include "pack/layout.h"
#include "pack/source_order.h"
#include "pack/sources.h"

struct packer {
	const struct pack_options *options;
	const char *temp_dir;
	struct progress *progress;
	struct warnings warnings;
	struct excludes excludes;
	struct tree tree;
	struct file_set *bucket;
	struct sources sources;
	struct source_order source_order;
	struct layout layout;
	struct output output;
	struct catalog catalog;
	struct data *data;
};
