#include "image/verify.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/size.h"
#include "base/text.h"
#include "cli/command.h"

static void print_damage(UNUSED const struct verify_result *so_far, enum damage damage,
                         const char *path)
{
	fputs(damage == DAMAGED_FILE ? "damaged: " : "entries lost in folder: ", stdout);
	text_print(stdout, path);
	putchar('\n');
}

static void print_damage_json(const struct verify_result *so_far, enum damage damage,
                              const char *path)
{
	printf("%s\n{\"type\": \"%s\", \"path\": ",
	       so_far->damaged_files + so_far->damaged_folders > 1 ? "," : "",
	       damage == DAMAGED_FILE ? "file" : "folder");
	text_print_json(stdout, path);
	putchar('}');
}

static bool is_intact(const struct verify_result *result)
{
	return result->damaged_files + result->damaged_folders == 0 && !result->index_damaged &&
	       !result->tables_damaged;
}

static const char *json_bool(bool value)
{
	return value ? "true" : "false";
}

static void print_json_end(const struct index_summary *summary, const struct verify_result *result,
                           bool is_complete)
{
	printf("], \"intact\": %s, \"index_damaged\": %s, \"tables_damaged\": %s, \"checksums\": %s, \"files\": %" PRIu64
	       "}\n",
	       json_bool(is_complete && is_intact(result)), json_bool(result->index_damaged),
	       json_bool(result->tables_damaged), json_bool(summary->has_checksums),
	       summary->file_count);
}

static void print_intact(const struct image *image)
{
	const struct index_summary *summary = index_summary(image->index);

	text_print(stdout, store_name(image->store));
	printf(": %s: %" PRIu64 " files, %s\n",
	       summary->has_checksums ? "intact" : "readable, but without checksums to compare",
	       summary->file_count, size_format(summary->file_bytes).text);
}

static int verify(const struct arguments *arguments, struct error *error)
{
	struct source_options settings = arguments->settings.mount.source;
	AUTO(image) image = NULL;

	settings.store = store_options_uncached(settings.store);

	int status = source_open_alone(arguments->operands[0], &settings, &image, error);

	if (status < 0)
		return status;

	const struct index_summary *summary = index_summary(image->index);
	bool json = command_option(arguments, 'j');
	struct verify_options options = {settings.memory_bytes, progress_start(),
	                                 json ? print_damage_json : print_damage};
	struct verify_result result;

	fputs(json ? "{\"damaged\": [" : "", stdout);
	status = verify_image(image, &options, &result, error);
	progress_stop(options.progress);
	if (json)
		print_json_end(summary, &result, status == 0);
	else if (status == 0 && is_intact(&result))
		print_intact(image);
	if (status < 0 || is_intact(&result))
		return status;
	fflush(stdout);
	return error_say(error, -EIO, "%s is damaged: %" PRIu64 " of %" PRIu64 " files%s%s",
	                 store_name(image->store), result.damaged_files, summary->file_count,
	                 result.index_damaged ? ", and the index" : "",
	                 result.tables_damaged
	                         ? ", and the SquashFS tables, which only other programs read"
	                         : "");
}

const struct command verify_command = {
	.name = "verify",
	.summary = "check an image, and name the damaged files",
	.help = "Usage: stridefs verify [OPTION]... IMAGE\n"
		"Read all of an image, compare it with its checksums and name each damaged file.\n"
		"IMAGE is a path or a URL. The exit status is 1 if anything is damaged.\n\n"
		"  --json            print one JSON object\n" SETTINGS_HELP "\n"
		"Example:\n"
		"  stridefs verify imagenet.sqfs\n",
	.long_options = (const struct option[]){{"json", no_argument, NULL, 'j'}, {0}},
	.takes_settings = true,
	.operands = {1, 1, "an image"},
	.run = verify,
};
