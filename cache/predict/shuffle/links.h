/*
 * An open arrives under the file's own name, wherever the link was that the script followed. This
 * goes through the whole tree for the deepest folders that lead to all of some opened files.
 */
#pragma once

#include "cache/predict/shuffle/survey.h"

#define LINK_SAMPLES 64

struct link_search;

/* NULL if no link can lead to @nodes, or without memory. @count is from 1 to LINK_SAMPLES. */
struct link_search *link_search_new(struct index *index, const uint32_t *nodes, unsigned count);
void link_search_free(struct link_search *search);

/* Does some milliseconds of work, on any one thread. True when it is done. */
bool link_search_step(struct link_search *search);

/* Adds a rule like @model for each folder found. */
void link_search_report(const struct link_search *search, struct file_rule model,
                        struct survey *survey);
