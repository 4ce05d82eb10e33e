/* Writes a tar of many small, different files to standard output, faster than any packer reads. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tar.h>
#include <unistd.h>

#include "base/macros.h"

#define USAGE "usage: tar-stream FILES FILES_PER_FOLDER MIN_BYTES MAX_BYTES  (16 to 512 bytes)\n"
#define RECORD_BYTES 512

enum field_offset {
	FIELD_MODE = 100,
	FIELD_SIZE = 124,
	FIELD_CHECKSUM = 148,
	FIELD_TYPE = 156,
	FIELD_MAGIC = 257,
	FIELD_VERSION = 263,
	FIELDS_END = 265,
};

struct member {
	char header[RECORD_BYTES];
	char data[RECORD_BYTES];
};

/* No two values give the same result, so no two files start alike. */
static uint64_t scramble(uint64_t value)
{
	value = (value + 1) * UINT64_C(0x9e3779b97f4a7c15);
	return value ^ value >> 29;
}

static void put_digits(char *field, size_t width, uint64_t value, unsigned base)
{
	for (; width > 0; value /= base)
		field[--width] = "0123456789abcdef"[value % base];
}

static void fill_header(char *header, uint64_t folder, uint64_t file, size_t size)
{
	unsigned checksum = 0;

	memcpy(header, "000000/00000000.txt", sizeof("000000/00000000.txt"));
	put_digits(header, 6, folder, 10);
	put_digits(header + 7, 8, file, 10);
	put_digits(header + FIELD_MODE, 7, 0644, 8);
	put_digits(header + FIELD_SIZE, 11, size, 8);
	header[FIELD_TYPE] = REGTYPE;
	memcpy(header + FIELD_MAGIC, TMAGIC, TMAGLEN);
	memset(header + FIELD_VERSION, '0', TVERSLEN);
	memset(header + FIELD_CHECKSUM, ' ', 8);
	for (size_t i = 0; i < FIELDS_END; i++)
		checksum += (unsigned char)header[i];
	put_digits(header + FIELD_CHECKSUM, 7, checksum, 8);
}

static void fill_data(char *data, uint64_t file, size_t size)
{
	uint64_t value = file;

	for (size_t at = 0; at < size; at += 16) {
		value = scramble(value);
		put_digits(data + at, 16, value, 16);
	}
	memset(data + size, 0, RECORD_BYTES - size);
}

int main(int count, char **arguments)
{
	static char buffer[256 * KIB];
	uint64_t numbers[4] = {0};

	for (int i = 1; count == 5 && i < count; i++)
		numbers[i - 1] = strtoull(arguments[i], NULL, 10);

	uint64_t files = numbers[0], per_folder = numbers[1], least = numbers[2], most = numbers[3];

	if (per_folder == 0 || least < 16 || most < least || most > RECORD_BYTES) {
		fputs(USAGE, stderr);
		return 2;
	}
	fcntl(STDOUT_FILENO, F_SETPIPE_SZ, MIB);
	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));

	struct member member = {0};

	for (uint64_t file = 0; file < files; file++) {
		size_t size = least + scramble(file) % (most - least + 1);

		fill_header(member.header, file / per_folder, file, size);
		fill_data(member.data, file, size);
		if (fwrite(&member, sizeof(member), 1, stdout) != 1)
			return 1;
	}
	return fwrite(&(struct member){0}, sizeof(member), 1, stdout) != 1 || fflush(stdout) != 0;
}
