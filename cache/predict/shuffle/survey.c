#include "cache/predict/shuffle/survey.h"

#include <ctype.h>
#include <string.h>

#include "cache/predict/shuffle/walk.h"

#define SURVEYED_OPENS 192
#define MAX_FILES_PER_SAMPLE 4
#define MIN_OPENS_PER_FOLDER 4
/* Numeric order is sorted in memory. */
#define MAX_NUMBERED_FILES (1 << 21)

struct opened {
	uint32_t node;
	uint32_t folder;
	uint8_t name_bytes;
	char extension[MAX_EXTENSION_BYTES + 1]; /* in lower case */
};

/* Every @period'th of some opens. */
struct series {
	const struct opened *opens;
	size_t count;
	size_t period;
};

static int describe(struct index *index, uint32_t number, struct opened *opened)
{
	char name[MAX_NAME_BYTES + 1];
	struct node node;
	const char *dot;

	if (index_node(index, number, &node) < 0 || index_name(index, &node, name) < 0)
		return -EIO;
	dot = strrchr(name, '.');
	if (!dot || strlen(dot) > MAX_EXTENSION_BYTES)
		return -ENOENT;
	*opened = (struct opened){number, node.parent, node.name_bytes, ""};
	for (size_t i = 0; dot[i]; i++)
		opened->extension[i] = tolower((unsigned char)dot[i]);
	return 0;
}

void survey_add_rule(struct survey *survey, struct file_rule rule, bool is_likely)
{
	for (unsigned i = 0; i < survey->count; i++) {
		if (file_rule_equal(&survey->rules[i], &rule))
			return;
	}
	if (survey->count < MAX_RULES) {
		survey->is_likely[survey->count] = is_likely;
		survey->rules[survey->count++] = rule;
	}
}

/* The deepest folder that holds all of @series, or NO_NODE. */
static uint32_t common_folder(struct index *index, struct series series)
{
	uint32_t low = UINT32_MAX, high = 0, first, end;
	struct node folder = {.parent = series.opens[0].folder};

	for (size_t i = 0; i < series.count; i += series.period) {
		low = MIN(low, series.opens[i].node);
		high = MAX(high, series.opens[i].node);
	}
	do {
		if (index_node(index, folder.parent, &folder) < 0 ||
		    index_descendants(index, &folder, &first, &end) < 0)
			return NO_NODE;
	} while (folder.number != ROOT_NODE && (low < first || high >= end));
	return folder.number;
}

static void add_series(struct survey *survey, struct index *index, struct series series,
                       const char *extension)
{
	struct file_rule rule = {.root = common_folder(index, series), .listing = LISTING_FLAT};
	bool lengths_differ = false;
	struct node root;

	if (index_node(index, rule.root, &root) < 0)
		return;
	for (size_t i = 0; i < series.count; i += series.period) {
		lengths_differ |= series.opens[i].name_bytes != series.opens[0].name_bytes;
		if (series.opens[i].folder != rule.root)
			rule.listing = LISTING_CLASSES;
	}
	memcpy(rule.extension, extension, strlen(extension));
	survey_add_rule(survey, rule,
	                rule.listing == LISTING_FLAT || !has_image_extension(extension));
	if (rule.listing == LISTING_FLAT && lengths_differ && root.size <= MAX_NUMBERED_FILES) {
		rule.listing = LISTING_NUMBERED;
		survey_add_rule(survey, rule, true);
	}
}

/* Whether the opens go round @period folders, as with features/7.pt and labels/7.pt. */
static bool takes_turns(struct index *index, const struct opened *opens, size_t count,
                        size_t period)
{
	uint32_t whole = common_folder(index, (struct series){opens, count, 1});

	for (size_t turn = 0; turn < period; turn++) {
		if (common_folder(index, (struct series){opens + turn, count - turn, period}) ==
		    whole)
			return false;
	}
	return true;
}

/* Surveys the opens of one extension, or of all images if that is empty. */
static void add_kind(struct survey *survey, struct index *index, const struct opened *opens,
                     size_t count, const char *extension)
{
	struct opened kind[SURVEYED_OPENS];
	size_t found = 0, period = 1;

	for (size_t i = 0; i < count; i++) {
		if (extension[0] ? strcmp(opens[i].extension, extension) == 0
		                 : has_image_extension(opens[i].extension))
			kind[found++] = opens[i];
	}
	if (found < MIN_OPENS_PER_FOLDER || found < count / (MAX_FILES_PER_SAMPLE + 1))
		return;
	for (size_t turns = MIN(MAX_FILES_PER_SAMPLE, found / MIN_OPENS_PER_FOLDER); turns > 1;
	     turns--) {
		if (takes_turns(index, kind, found, turns))
			period = turns;
	}
	for (size_t turn = 0; turn < period; turn++)
		add_series(survey, index, (struct series){kind + turn, found - turn, period},
		           extension);
}

void survey_opens(struct survey *survey, struct index *index, const uint32_t *nodes, size_t count)
{
	struct opened opens[SURVEYED_OPENS] = {0};
	size_t found = 0;

	/* The first opens may be of anything: a list of labels, or a sample to print. */
	for (size_t i = count / 4; i < count && found < SURVEYED_OPENS; i++)
		found += describe(index, nodes[i], &opens[found]) == 0;
	add_kind(survey, index, opens, found, "");
	for (size_t i = 0; i < found; i++) {
		size_t first = 0;

		while (strcmp(opens[first].extension, opens[i].extension) != 0)
			first++;
		if (first == i)
			add_kind(survey, index, opens, found, opens[i].extension);
	}
}
