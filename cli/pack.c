#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/command.h"
#include "pack/file_type.h"
#include "pack/pack.h"

enum {
	OPTION_COMPRESS = 256,
	OPTION_EXCLUDE,
	OPTION_FORCE,
	OPTION_LISTING,
	OPTION_NAME_ENCODING,
	OPTION_NESTED,
	OPTION_ORDER,
	OPTION_SEED,
	OPTION_SWEEP,
	OPTION_TEMP_DIR,
	OPTION_THREADS,
};

static const struct option long_options[] = {
	{"compress", required_argument, NULL, OPTION_COMPRESS},
	{"exclude", required_argument, NULL, OPTION_EXCLUDE},
	{"force", no_argument, NULL, OPTION_FORCE},
	{"listing", required_argument, NULL, OPTION_LISTING},
	{"name-encoding", required_argument, NULL, OPTION_NAME_ENCODING},
	{"nested", no_argument, NULL, OPTION_NESTED},
	{"order", required_argument, NULL, OPTION_ORDER},
	{"quiet", no_argument, NULL, 'q'},
	{"seed", required_argument, NULL, OPTION_SEED},
	{"sweep", required_argument, NULL, OPTION_SWEEP},
	{"temp-dir", required_argument, NULL, OPTION_TEMP_DIR},
	{"threads", required_argument, NULL, OPTION_THREADS},
	{0},
};

static atomic_int caught_signal;

static bool parse_number(const char *text, uint64_t low, uint64_t high, uint64_t *number)
{
	errno = 0;
	*number = strtoull(text, NULL, 10);
	return *text && !text[strspn(text, "0123456789")] && errno == 0 && *number >= low &&
	       *number <= high;
}

static int set_compression(struct compression *compression, const char *text)
{
	uint64_t level = DEFAULT_LEVEL;

	if (strcasecmp(text, "auto") == 0)
		compression->mode = COMPRESS_AUTO;
	else if (strcasecmp(text, "none") == 0)
		compression->mode = COMPRESS_NONE;
	else if (strcasecmp(text, "zstd") == 0 || (strncasecmp(text, "zstd:", 5) == 0 &&
	                                           parse_number(text + 5, 1, MAX_LEVEL, &level)))
		compression->mode = COMPRESS_ZSTD;
	else
		return command_misused(
			&pack_command,
			"--compress takes auto, none, zstd or zstd:1 to zstd:%d, not '%s'",
			MAX_LEVEL, text);
	compression->level = level;
	return EXIT_OK;
}

static int set_order(struct pack_options *options, const char *text)
{
	options->order_file = text;
	if (strcmp(text, "path") == 0)
		options->order = ORDER_PATH;
	else if (strcmp(text, "shuffled") == 0)
		options->order = ORDER_SHUFFLED;
	else if (access(text, R_OK) == 0)
		options->order = ORDER_LISTED;
	else
		return command_misused(
			&pack_command,
			"--order takes path, shuffled or a file, and cannot read '%s': %s", text,
			strerror(errno));
	return EXIT_OK;
}

static int set_disk_order(struct pack_options *options, const char *text)
{
	static const char *const names[] = {
		[DISK_ORDER_AUTO] = "auto",
		[DISK_ORDER_ALWAYS] = "always",
		[DISK_ORDER_NEVER] = "never",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		options->disk_order = i;
		if (strcasecmp(text, names[i]) == 0)
			return EXIT_OK;
	}
	return command_misused(&pack_command, "--sweep takes auto, always or never, not '%s'",
	                       text);
}

static int set_option(struct pack_options *options, int option, const char *text)
{
	uint64_t number;

	switch (option) {
	case OPTION_COMPRESS:
		return set_compression(&options->compression, text);
	case OPTION_ORDER:
		return set_order(options, text);
	case OPTION_SWEEP:
		return set_disk_order(options, text);
	case OPTION_LISTING:
		options->omits_source_order = strcasecmp(text, "sorted") == 0;
		if (!options->omits_source_order && strcasecmp(text, "source") != 0)
			return command_misused(&pack_command,
			                       "--listing takes source or sorted, not '%s'", text);
		break;
	case OPTION_SEED:
		if (!parse_number(text, 0, UINT64_MAX, &options->seed))
			return command_misused(&pack_command,
			                       "--seed takes a whole number, not '%s'", text);
		break;
	case OPTION_THREADS:
		if (!parse_number(text, 1, MAX_THREADS, &number))
			return command_misused(&pack_command, "--threads takes 1 to %d, not '%s'",
			                       MAX_THREADS, text);
		options->threads = number;
		break;
	case OPTION_EXCLUDE:
		options->excludes[options->exclude_count++] = text;
	}
	return EXIT_OK;
}

static int set_operands(struct pack_options *options, int count, char **operands)
{
	int streams = 0;

	if (count < 2)
		return command_misused(&pack_command, "pack needs a SOURCE and an IMAGE");
	options->sources = operands;
	options->source_count = count - 1;
	options->image = operands[count - 1];

	/* `pack --force *.tar` must not replace the last shard. */
	if (file_type_stem_bytes(basename(options->image)) || strcmp(options->image, "-") == 0)
		return command_misused(&pack_command,
		                       "IMAGE comes last, and '%s' looks like a source",
		                       options->image);
	for (size_t i = 0; i < options->source_count; i++)
		streams += strcmp(operands[i], "-") == 0;
	if (streams > 1)
		return command_misused(&pack_command, "standard input can be read only once");
	if (streams > 0 && isatty(STDIN_FILENO))
		return command_misused(&pack_command,
		                       "'-' reads a tar, but the input is a terminal");
	return EXIT_OK;
}

static int set_source_date(struct pack_options *options)
{
	const char *text = getenv("SOURCE_DATE_EPOCH");
	uint64_t seconds;

	if (!text || !*text)
		return EXIT_OK;
	if (!parse_number(text, 0, INT64_MAX, &seconds))
		return command_misused(&pack_command,
		                       "SOURCE_DATE_EPOCH takes the seconds since 1970, not '%s'",
		                       text);
	options->source_date = seconds;
	return EXIT_OK;
}

static int parse(const struct arguments *arguments, struct pack_options *options)
{
	const struct given_option *given = arguments->options.items;
	int status = set_source_date(options);

	for (size_t i = 0; status == EXIT_OK && i < arguments->options.count; i++)
		status = set_option(options, given[i].key, given[i].value);
	if (status != EXIT_OK)
		return status;
	return set_operands(options, arguments->operand_count, arguments->operands);
}

static void note_signal(int number)
{
	caught_signal = number;
}

/* The first lets the pack clean up, and a second ends it at once. nohup's choice is respected. */
static void catch_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
	struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND}, before;

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
	signal(SIGXFSZ, SIG_IGN);
}

static void print_count(const char *before, uint64_t count, const char *noun)
{
	printf("%s%" PRIu64 " %s%s", before, count, noun, count == 1 ? "" : "s");
}

static void print_summary(const char *image, const struct pack_summary *summary, double seconds)
{
	text_print(stdout, image);
	print_count(": ", summary->file_count, "file");
	print_count(", ", summary->folder_count, "folder");
	if (summary->link_count)
		print_count(", ", summary->link_count, "link");
	if (summary->copy_count)
		print_count(", ", summary->copy_count, "duplicate");
	printf("; %s packed into %s in %.1f s\n", size_format(summary->file_bytes).text,
	       size_format(summary->image_bytes).text, seconds);
	if (summary->source_is_unsorted)
		puts("A mount sorts its listings, and the source does not: if a script splits or "
		     "labels an unsorted listing, mount with -o listing=source.");
}

static int run(const struct arguments *arguments, struct error *error)
{
	AUTO_FREE const char **excludes = calloc(arguments->options.count + 1, sizeof(*excludes));
	struct pack_options options = {
		.store = store_options_uncached(arguments->settings.mount.source.store),
		.replace = command_option(arguments, OPTION_FORCE),
		.excludes = excludes,
		.nested = command_option(arguments, OPTION_NESTED),
		.name_encoding = command_option(arguments, OPTION_NAME_ENCODING),
		.compression = {COMPRESS_AUTO, DEFAULT_LEVEL},
		.source_date = -1,
		.temp_dir = command_option(arguments, OPTION_TEMP_DIR),
		.quiet = command_option(arguments, 'q'),
		.interrupted = &caught_signal,
	};
	struct pack_summary summary;
	uint64_t start_ns = clock_now_ns();
	int status = excludes ? parse(arguments, &options) : error_no_memory(error);

	if (status != EXIT_OK)
		return status;

	/* A zip's times have no zone, and the image must not depend on the packer's. */
	setenv("TZ", "UTC0", 1);
	catch_signals();
	if (pack_image(&options, &summary, error) < 0) {
		status = command_fail(error);

		/* Dying of the signal is what stops a shell's loop. */
		if (caught_signal)
			raise(caught_signal);
	} else if (!options.quiet) {
		print_summary(options.image, &summary,
		              (double)(clock_now_ns() - start_ns) / NS_PER_S);
	}
	return status;
}

const struct command pack_command = {
	.name = "pack",
	.summary = "pack folders and archives into an image",
	.help = "Usage: stridefs pack [OPTION]... SOURCE... IMAGE\n"
		"Pack folders and archives into one image: a SquashFS with an index behind it.\n\n"
		"A SOURCE is a folder, a file, an archive (tar, zip, 7z, RAR), or - for standard input.\n"
		"It may also be s3://bucket/prefix/.\n"
		"A single folder is the image's root; otherwise a folder or file keeps its name.\n"
		"IMAGE is a path or s3://bucket/key.\n\n"
		"  --order ORDER         how files lie in the image: path, shuffled, or as listed in\n"
		"                        the file ORDER (default: folders by path, archives as they are)\n"
		"  --seed NUMBER         seed of --order shuffled (default: 0)\n"
		"  --compress METHOD     auto (zstd where it pays; the default), none, or zstd[:LEVEL]\n"
		"  --exclude GLOB        leave out names that match, or paths if GLOB has a slash\n"
		"  --listing sorted      do not record the order in which the source lists its folders\n"
		"  --nested              turn an archive inside a source, n01.tar, into a folder, n01\n"
		"  --name-encoding NAME  convert archives' names from a legacy encoding, such as CP936\n"
		"  --force               replace IMAGE if it exists\n"
		"  --sweep WHEN          read in the order of the source's disk: auto, always or never\n"
		"  --temp-dir DIR        where temporary files go (default: beside IMAGE)\n"
		"  --threads NUMBER      the image is the same for any number\n"
		"  -q, --quiet           no progress line and no summary\n"
		"  -c FILE, -o KEY=VALUE settings, as for mount; an upload uses patience\n\n"
		"Examples:\n"
		"  stridefs pack ~/imagenet/train train.sqfs\n"
		"  stridefs pack --nested --order shuffled ILSVRC2012_img_train.tar train.sqfs\n",
	.letters = "q",
	.long_options = long_options,
	.takes_settings = true,
	.run = run,
};
