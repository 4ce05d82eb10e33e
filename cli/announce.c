#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/path_list.h"
#include "base/text.h"
#include "cli/command.h"
#include "fs/control.h"

#define LINES_AT_ONCE 512

struct announcer {
	int control;
	const char *typed_folder;
	char folder[PATH_MAX], root[PATH_MAX]; /* of the mount */
	struct error *error;

	/* Lines that wait to be looked up together, and what they most likely mean. */
	char *lines[LINES_AT_ONCE];
	size_t line_count;
	char paths[HINT_BODY_BYTES];
	size_t path_bytes;

	ARRAY(struct hint_span) spans;
	uint64_t last_offset, rising_count;
	struct hint_place found;
	uint64_t unknown_count;
	char first_unknown[256];
};

static int find_folder(struct announcer *announcer, const char *folder)
{
	struct stat attributes;

	announcer->typed_folder = path_without_dots(folder);
	if (!realpath(folder, announcer->folder) || fstat(announcer->control, &attributes) < 0)
		return error_set(announcer->error, -errno, "cannot open %s", folder);
	if (S_ISSOCK(attributes.st_mode))
		return error_say(announcer->error, -ENOTTY,
		                 "%s is served without FUSE, so only its job can announce", folder);
	if (!S_ISDIR(attributes.st_mode))
		return error_say(announcer->error, -ENOTDIR, "%s is not a folder", folder);
	memcpy(announcer->root, announcer->folder, PATH_MAX);
	while (announcer->root[1] && stat(announcer->root, &attributes) == 0 &&
	       attributes.st_ino != ROOT_INODE)
		dirname(announcer->root);
	return 0;
}

/* The slow way, which follows links and tries the working folder too. */
static bool try_path(void *context, const char *path)
{
	struct announcer *announcer = context;
	AUTO_FREE char *joined = text_format("%s/%s", announcer->folder, path);
	char real[PATH_MAX];
	const char *inner = realpath(joined, real) || realpath(path, real)
	                            ? path_below(announcer->root, real)
	                            : NULL;

	if (!inner)
		return false;

	struct control_message message = control_hint(HINT_RESOLVE, 0, inner, strlen(inner) + 1);

	return control_ask(announcer->control, &message, &announcer->found,
	                   sizeof(announcer->found), announcer->error) == 0 &&
	       announcer->found.node;
}

static int add_file(struct announcer *announcer, const char *line, struct hint_place place)
{
	if (!place.node && path_list_try(line, try_path, announcer))
		place = announcer->found;
	if (!place.node) {
		if (line[0] != '#' && announcer->unknown_count++ == 0)
			snprintf(announcer->first_unknown, sizeof(announcer->first_unknown), "%s",
			         line);
		return 0;
	}
	announcer->rising_count += place.image_offset > announcer->last_offset;
	announcer->last_offset = place.image_offset;
	return array_push(&announcer->spans, (struct hint_span){place.node, HINT_WHOLE_FILE, 0}) < 0
	               ? error_no_memory(announcer->error)
	               : 0;
}

static int look_up_lines(struct announcer *announcer)
{
	struct hint_place places[LINES_AT_ONCE];
	size_t count = announcer->line_count;
	struct control_message message =
		control_hint(HINT_RESOLVE, 0, announcer->paths, announcer->path_bytes);
	int status = count ? control_ask(announcer->control, &message, places,
	                                 count * sizeof(places[0]), announcer->error)
	                   : 0;

	for (size_t i = 0; i < count; i++) {
		if (status == 0)
			status = add_file(announcer, announcer->lines[i], places[i]);
		free(announcer->lines[i]);
	}
	announcer->line_count = announcer->path_bytes = 0;
	return status;
}

static int add_line(void *context, const char *line, UNUSED uint64_t number)
{
	struct announcer *announcer = context;
	const char *bare = path_without_dots(line);
	const char *rest = path_below(announcer->folder, bare)
	                           ?: path_below(announcer->typed_folder, bare) ?: bare;
	int status = 0;

	if (announcer->line_count == LINES_AT_ONCE ||
	    announcer->path_bytes + PATH_MAX > sizeof(announcer->paths))
		status = look_up_lines(announcer);
	if (status < 0)
		return status;

	char *path = announcer->paths + announcer->path_bytes;

	if (*rest == '/' ||
	    snprintf(path, PATH_MAX, "%s/%s", path_below(announcer->root, announcer->folder),
	             rest) >= PATH_MAX)
		*path = '\0';
	announcer->path_bytes += strlen(path) + 1;
	announcer->lines[announcer->line_count++] = strdup(line);
	return announcer->lines[announcer->line_count - 1] ? 0 : error_no_memory(announcer->error);
}

static int read_list(struct announcer *announcer, const char *location)
{
	bool is_input = strcmp(location, "-") == 0;
	const char *name = is_input ? "the standard input" : location;
	FILE *file = is_input ? stdin : fopen(location, "re");

	if (!file)
		return error_set(announcer->error, -errno, "cannot read %s", name);

	int status = path_list_read(file, name, add_line, announcer, announcer->error);

	fclose(file);
	if (status == 0)
		status = look_up_lines(announcer);
	while (announcer->line_count)
		free(announcer->lines[--announcer->line_count]);
	if (status == 0 && announcer->spans.count == 0)
		return error_say(announcer->error, -ENOENT,
		                 "%s names no file in %s; it takes one path a line", name,
		                 announcer->folder);
	if (status == 0 && announcer->unknown_count)
		log_warning("%s: left out %" PRIu64
		            " of its lines that name no file in %s, such as %s",
		            name, announcer->unknown_count, announcer->folder,
		            announcer->first_unknown);
	return status;
}

static int send_order(const struct announcer *announcer, uint64_t identity)
{
	const size_t spans_at_once = HINT_BODY_BYTES / sizeof(struct hint_span);
	uint64_t count = announcer->spans.count, kept;
	struct hint_begin begin = {
		.end = count,
		.width = 1,
		.follows_disk = announcer->rising_count > count * 5 / 6,
		.owner = HINT_OWNER_NOBODY,
		.spread = CLAMP(count / 4, HINT_LIST_LEAST_SPREAD, HINT_LIST_MOST_SPREAD),
	};
	struct control_message message = control_hint(HINT_BEGIN, identity, &begin, sizeof(begin));
	int status =
		control_ask(announcer->control, &message, &kept, sizeof(kept), announcer->error);

	if (status == 0 && kept < count)
		log_warning("the mount's memory holds only the first %" PRIu64 " of the %" PRIu64
		            " paths; announce the rest when the reads get there",
		            kept, count);
	for (size_t at = 0; status == 0 && at < kept; at += spans_at_once) {
		message = control_hint(HINT_APPEND, identity, announcer->spans.items + at,
		                       MIN(kept - at, spans_at_once) * sizeof(struct hint_span));
		status = control_call(announcer->control, &message, announcer->error);
	}
	return status;
}

static int announce(const struct arguments *arguments, struct error *error)
{
	const char *name = command_option(arguments, 'n');
	AUTO_CLOSE int control = control_open(arguments->operands[0], error);
	struct announcer announcer = {.control = control, .error = error};
	int status = control < 0 ? control : find_folder(&announcer, arguments->operands[0]);

	if (status == 0)
		status = read_list(&announcer,
		                   arguments->operand_count > 1 ? arguments->operands[1] : "-");
	if (status == 0)
		status = send_order(&announcer,
		                    name ? XXH3_64bits(name, strlen(name)) : (uint64_t)getppid());
	free(announcer.spans.items);
	return status;
}

static const struct option long_options[] = {
	{"name", required_argument, NULL, 'n'},
	{0},
};

const struct command announce_command = {
	.name = "announce",
	.summary = "tell a mount which files will be read next, and in what order",
	.help = "Usage: stridefs announce [OPTION]... DIR [LIST]\n"
		"Tell the mount that holds DIR that the files in LIST, or in the standard input,\n"
		"will now be read in about that order. LIST has one path a line, absolute or\n"
		"from DIR. It replaces the last list that the calling process announced.\n\n"
		"  --name NAME  replace the last list of that name instead\n"
		"\nExample:\n"
		"  shuf files.txt | tee epoch.txt | stridefs announce /mnt/imagenet\n",
	.long_options = long_options,
	.operands = {1, 2, "DIR and at most one LIST"},
	.run = announce,
};
