/* Guesses from a process's opens how its script listed the files. */
#pragma once

#include "cache/predict/shuffle/file_list.h"

#define MAX_RULES 8

struct survey {
	struct file_rule rules[MAX_RULES];
	bool is_likely[MAX_RULES];
	unsigned count;
};

/* Adds the rules that @nodes suggest, if there is room. Damage to the index leaves some out. */
void survey_opens(struct survey *survey, struct index *index, const uint32_t *nodes, size_t count);

void survey_add_rule(struct survey *survey, struct file_rule rule, bool is_likely);
