#include "image/verify.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/inspect.h"

static void print_damage(UNUSED void *context, enum damage damage, const char *path)
{
	fputs(damage == DAMAGED_FILE ? "damaged: " : "entries lost in folder: ", stdout);
	text_print(stdout, path);
	putchar('\n');
}

static void print_damage_json(void *context, enum damage damage, const char *path)
{
	const struct verify_result *so_far = context;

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

static int verify(struct image *image, bool json, struct verify_result *result, struct error *error)
{
	const struct index_summary *summary = index_summary(image->index);
	AUTO(progress) progress = progress_start();

	fputs(json ? "{\"damaged\": [" : "", stdout);

	int status = verify_image(image, progress, json ? print_damage_json : print_damage, result,
	                          result, error);

	if (json)
		printf("], \"intact\": %s, \"index_damaged\": %s, \"tables_damaged\": %s, \"checksums\": %s, \"files\": %" PRIu64
		       "}\n",
		       json_bool(status == 0 && is_intact(result)),
		       json_bool(result->index_damaged), json_bool(result->tables_damaged),
		       json_bool(summary->has_checksums), summary->file_count);
	return status;
}

static void print_intact(const struct image *image)
{
	const struct index_summary *summary = index_summary(image->index);

	text_print(stdout, store_name(image->store));
	printf(": %s: %" PRIu64 " files, %s\n",
	       summary->has_checksums ? "intact" : "readable, but without checksums to compare",
	       summary->file_count, size_format(summary->file_bytes).text);
}

static int run_verify(int argc, char **argv)
{
	AUTO_INSPECTION inspection = {0};
	AUTO(image) image = NULL;
	struct verify_result result;
	struct error error;
	int status = inspect_parse(&verify_command, TAKES_JSON, argc, argv, &inspection);

	/* It is the image that is in question, and not our copy of it. */
	inspection.settings.mount.store.cache_dir = NULL;
	if (status == EXIT_OK)
		status = inspect_open(&inspection, &image);
	if (status != EXIT_OK)
		return status;
	if (verify(image, inspection.json, &result, &error) < 0)
		return command_fail(&error);
	if (is_intact(&result)) {
		if (!inspection.json)
			print_intact(image);
		return EXIT_OK;
	}
	fflush(stdout);
	log_error("%s is damaged: %" PRIu64 " of %" PRIu64 " files%s%s", store_name(image->store),
	          result.damaged_files, index_summary(image->index)->file_count,
	          result.index_damaged ? ", and the index" : "",
	          result.tables_damaged
	                  ? ", and the SquashFS tables, which only other programs read"
	                  : "");
	return EXIT_FAILED;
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
	.run = run_verify,
};
