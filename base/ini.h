/* Reads an INI file as people save it: with any line ending, a BOM, indentation or long lines. */
#pragma once

#include <stdbool.h>

#include "base/array.h"
#include "base/error.h"

/* A line that is neither blank nor a comment. Its strings have no spaces at their ends. */
struct ini_line {
	int number;
	bool is_title;
	char *name;  /* the section's title, the key, or all of a malformed line */
	char *value; /* as typed; NULL unless the line is KEY = VALUE or KEY: VALUE */
	size_t indent;
};

struct ini {
	char *text;
	ARRAY(struct ini_line) lines;
};

#define AUTO_INI __attribute__((cleanup(ini_release))) struct ini

/* @ini starts as zeros. The caller releases it, whatever the outcome. */
int ini_read(const char *path, struct ini *ini, struct error *error);
void ini_release(struct ini *ini);

/* Takes quotes and a comment off @value, in place. NULL, and no change, if the quotes are odd. */
char *ini_strip_value(char *value);
