/*
 * A mount's accesses as lines of text. Files are named by node, so a trace belongs to one image.
 *
 *	stridefs trace 1 IDENTITY
 *	open PROCESS PARENT NODE
 *	read PROCESS PARENT NODE OFFSET LENGTH
 */
#pragma once

#include <stdio.h>

#include "cache/predict/predictor.h"

void trace_write_header(FILE *stream, const struct index *index);
void trace_write(FILE *stream, const struct access *access);

struct trace_reader {
	FILE *stream;
	const char *name;
	struct index *index;
	uint64_t line;
};

/* Gives 1 for an access that is valid for the index, 0 at the end, or a negative errno. */
int trace_read(struct trace_reader *reader, struct access *access, struct error *error);
