#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "image/image.h"
#include "image/walk.h"

struct lister {
	struct index *index;
	bool json;
	bool details; /* with --json or -l */
	uint64_t printed;
};

struct file_type {
	char letter;
	const char *name;
};

static struct file_type type_of(const struct node *node)
{
	static const struct file_type types[] = {
		[S_IFREG >> 12] = {'-', "file"},
		[S_IFDIR >> 12] = {'d', "folder"},
		[S_IFLNK >> 12] = {'l', "link"},
		[S_IFCHR >> 12] = {'c', "character device"},
		[S_IFBLK >> 12] = {'b', "block device"},
		[S_IFIFO >> 12] = {'p', "pipe"},
		[S_IFSOCK >> 12] = {'s', "socket"},
	};

	return types[node->mode >> 12];
}

static void print_attributes(const struct node *node)
{
	char mode[] = "rwxrwxrwx";
	char date[32];

	for (int i = 0; i < 9; i++) {
		bool is_set = node->mode & (S_IRUSR >> i);

		if (i % 3 == 2 && (node->mode & (S_ISUID >> i / 3)))
			mode[i] = (is_set ? "sst" : "SST")[i / 3];
		else if (!is_set)
			mode[i] = '-';
	}
	strftime(date, sizeof(date), "%Y-%m-%d %H:%M",
	         localtime_r(&(time_t){node->mtime}, &(struct tm){0}));
	printf("%c%s %11" PRIu64 " %s ", type_of(node).letter, mode, node->size, date);
}

static void print_json(const struct node *node, const char *path, const char *target)
{
	fputs("{\"path\": ", stdout);
	text_print_json(stdout, path);
	printf(", \"type\": \"%s\", \"size\": %" PRIu64
	       ", \"mode\": %u, \"mtime\": %u, \"links\": %u",
	       type_of(node).name, node->size, node->mode & ALLPERMS, node->mtime, node->links);
	if (target[0]) {
		fputs(", \"target\": ", stdout);
		text_print_json(stdout, target);
	}
	putchar('}');
}

static int print_entry(void *context, const struct node *node, const char *path,
                       struct error *error)
{
	struct lister *lister = context;
	char target[MAX_TARGET_BYTES + 1];

	if (!S_ISLNK(node->mode) || !lister->details ||
	    index_target(lister->index, node, target) < 0)
		target[0] = '\0';

	if (lister->json) {
		fputs(lister->printed++ > 0 ? ",\n" : "\n", stdout);
		print_json(node, path, target);
	} else {
		if (lister->details)
			print_attributes(node);
		text_print(stdout, path);
		fputs(target[0] ? " -> " : "", stdout);
		text_print(stdout, target);
		putchar('\n');
	}
	return ferror(stdout) ? error_say(error, -EIO, "the listing is incomplete") : 0;
}

static void report_folder(UNUSED void *context, const char *path)
{
	log_error("entries lost in folder: %s", path);
}

/* As ls(1) has it, a link that ends the path stands for a folder only in the short form. */
static int find(struct index *index, const char *path, bool details, struct node *node)
{
	const char *name = basename(path);
	AUTO_FREE char *parent = strndup(path, name - path);
	struct node followed;

	if (!parent)
		return -ENOMEM;
	if (index_resolve(index, parent, node) < 0 || index_lookup(index, node, name, node) < 0)
		return index_resolve(index, path, node);
	if (!details && index_resolve(index, path, &followed) == 0 && S_ISDIR(followed.mode))
		*node = followed;
	return 0;
}

static int list(const struct arguments *arguments, struct error *error)
{
	AUTO(image) image = NULL;
	int status = source_open_image(arguments->operands[0], &arguments->settings.mount.source,
	                               &image, error);

	if (status < 0)
		return status;

	const char *path = arguments->operand_count > 1 ? arguments->operands[1] : ".";
	bool json = command_option(arguments, 'j');
	struct lister lister = {image->index, json,
	                        .details = json || command_option(arguments, 'l')};
	struct visitor visitor = {&lister, .visit = print_entry, .incomplete = report_folder,
	                          .one_level = !command_option(arguments, 'R')};
	struct node node;

	status = find(image->index, path, lister.details, &node);
	if (status == -EXDEV)
		return error_say(error, status, "%s leads out of %s", path,
		                 store_name(image->store));
	if (status < 0)
		return error_set(error, status, "cannot list %s in %s", path,
		                 store_name(image->store));

	fputs(json ? "[" : "", stdout);
	status = S_ISDIR(node.mode) ? walk_tree(image->index, &node, &visitor, error)
	                            : print_entry(&lister, &node, path, error);
	fputs(json ? "\n]\n" : "", stdout);
	if (status == 0 && index_has_failed(image->index))
		return error_say(error, -EIO, "the listing is incomplete");
	return status;
}

const struct command ls_command = {
	.name = "ls",
	.summary = "list the files in an image",
	.help = "Usage: stridefs ls [OPTION]... IMAGE [PATH]\n"
		"List a folder of an image without mounting it. IMAGE is a path or a URL.\n\n"
		"  -l                show modes, sizes (of a folder: its entries), times and link targets\n"
		"  -R                list everything below PATH, one path a line\n"
		"  --json            print a JSON array with all the details\n" SETTINGS_HELP "\n"
		"Example:\n"
		"  stridefs ls -l imagenet.sqfs train/n01440764\n",
	.letters = "lR",
	.long_options = (const struct option[]){{"json", no_argument, NULL, 'j'}, {0}},
	.takes_settings = true,
	.operands = {1, 2, "an image and at most one path"},
	.run = list,
};
