#include "cli/settings.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/memory.h"
#include "base/size.h"
#include "tests/unit/check.h"

static struct settings settings;
static struct error error;
static const struct mount_options *const mount = &settings.mount;

static void save(const char *path, const char *text)
{
	FILE *file = fopen(path, "w");

	CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int load_file(const char *path)
{
	settings_release(&settings);
	return settings_load(&settings, &(struct given_option){'c', .value = path}, 1, &error);
}

/* Either may be NULL. */
static int load(const char *file_text, const char *options)
{
	struct given_option given[] = {{'o', .value = options ? options : ""},
	                               {'c', .value = "test.conf"}};

	settings_release(&settings);
	if (file_text)
		save("test.conf", file_text);
	return settings_load(&settings, given, file_text ? 2 : 1, &error);
}

static bool is_here(const char *path, const char *name)
{
	AUTO_FREE char *folder = getcwd(NULL, 0);
	size_t length = strlen(folder);

	return strncmp(path, folder, length) == 0 && strcmp(path + length, name) == 0;
}

static void sizes_read_as_people_type_them(void)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} sizes[] = {
		{"4096", 4096},       {"4096B", 4096},   {"512M", 512 * MIB}, {"8GiB", 8 * GIB},
		{"1.5g", 1536 * MIB}, {"2 GB", 2 * GIB}, {".5Gi", 512 * MIB}, {"1t", 1024 * GIB},
		{"25%", 250},         {"12.5 %", 125},   {"0064k", 64 * KIB}, {"100%", 1000},
	};
	static const char *const bad[] = {"",    "M",   "-1",  "1,5G", "1.5",  "1e9",     "0x10",
	                                  "1GG", "1iB", "nan", "1.G",  "101%", "9999999P"};
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		CHECK(size_parse(sizes[i].text, 1000, &bytes) == 0 && bytes == sizes[i].bytes);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		CHECK(size_parse(bad[i], 1000, &bytes) < 0);
}

static void defaults_need_no_file(void)
{
	CHECK(load(NULL, NULL) == 0);
	CHECK(mount->source.memory_bytes == 0 && mount->predict && mount->zero_message_open);
	CHECK(!mount->allow_other && !mount->source.store.no_io_uring &&
	      !mount->source.store.cache_dir);
	CHECK(mount->uid == getuid() && mount->gid == getgid() && !mount->fuse_options);
}

static void every_setting_reaches_its_field(void)
{
	CHECK(load(NULL,
	           "memory=1g,cache_dir=/c,cache_size=2G,patience=5m,io_uring=no,predict=off,"
	           "zero_message_open=0,allow_other,uid=7,gid=root,log_file=/l,trace_file=/t") ==
	      0);
	CHECK(mount->source.memory_bytes == GIB &&
	      strcmp(mount->source.store.cache_dir, "/c") == 0);
	CHECK(mount->source.store.cache_bytes == 2 * GIB && mount->source.store.patience_s == 300);
	CHECK(mount->source.store.no_io_uring && !mount->predict && !mount->zero_message_open);
	CHECK(mount->allow_other && mount->uid == 7 && mount->gid == 0);
	CHECK(strcmp(mount->log_file, "/l") == 0 && strcmp(mount->trace_file, "/t") == 0);
}

static void auto_is_a_region_and_default_is_a_profile(void)
{
	CHECK(load(NULL, "s3_region=auto,s3_profile=default,cache_dir=./none") == 0);
	CHECK(strcmp(mount->source.store.s3.region, "auto") == 0);
	CHECK(strcmp(mount->source.store.s3.profile, "default") == 0);
	CHECK(is_here(mount->source.store.cache_dir, "/./none"));
}

static void later_sources_win(void)
{
	AUTO_FREE char *here = getcwd(NULL, 0);

	CHECK(setenv("XDG_CONFIG_HOME", here, 1) == 0 && mkdir("stridefs", 0700) == 0);
	save("stridefs/stridefs.conf", "memory = 100M\nuid = 1\ngid = 1\nlog_file = /log\n");
	CHECK(load("uid = 2\ngid = 2\nlog_file =\n", "gid=4,gid=3") == 0);
	CHECK(mount->source.memory_bytes == 100 * MIB && mount->uid == 2 && mount->gid == 3);
	CHECK(!mount->log_file);
}

static void untidy_files_read_like_clean_ones(void)
{
	static const char *const files[] = {
		"memory = 128M\ncache_dir = /a b#c\n",
		"\xef\xbb\xbf  memory = 128M\r\n\r\ncache_dir = /a b#c",
		"memory =\u00a0128M\n\u00a0\u00a0cache_dir = /a b#c\n",
		"memory\u00a0= 128M\u00a0# why\n\xef\xbb\xbf cache_dir = /a b#c\u00a0\n",
		"memory = 128M\rcache_dir = /a b#c\r",
		"[StrideFS]\n\tMemory: 128m  \n\t\tCACHE-DIR=/a b#c\n",
		"memory = \"128M\" # why\n  # note\ncache_dir = '/a b#c' ; why\n",
		"memory = 128 MiB # why\ncache_dir = /a b#c\t; why\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		CHECK(load(files[i], NULL) == 0 && mount->source.memory_bytes == 128 * MIB);
		CHECK(strcmp(mount->source.store.cache_dir, "/a b#c") == 0);
	}
}

static void long_lines_stay_whole(void)
{
	static char text[20000];

	for (int width = 150; width < 3000; width += width < 220 ? 1 : 500) {
		snprintf(text, sizeof(text), "# %0*d uid=9\ncache_dir = /%0*d=x\nuid = x y\n",
		         width, 0, width, 0);
		CHECK(load(text, NULL) < 0 && strstr(error.message, "test.conf:3: uid"));
		CHECK(strlen(mount->source.store.cache_dir) == (size_t)width + 3 &&
		      mount->uid != 9);
	}
	snprintf(text, sizeof(text), "cache_dir = /%010000d\n", 0);
	CHECK(load(text, NULL) == 0 && strlen(mount->source.store.cache_dir) == 10001);
}

static void files_that_are_not_settings_are_refused(void)
{
	static char text[4 * MIB + 2];

	memset(text, '#', sizeof(text) - 1);
	CHECK(load(text, NULL) < 0 && strstr(error.message, "test.conf is larger than 4 MiB"));
	CHECK(load(text + 1, NULL) == 0);
	CHECK(load_file("/dev/zero") < 0 && strstr(error.message, "UTF-16 or not text"));
}

static void faults_name_the_file_the_line_and_the_cause(void)
{
	static const char *const faults[][2] = {
		{"\n\nmemroy = 1G",
	         "test.conf:3: unknown setting 'memroy'; the nearest is 'memory'"},
		{"cachedirectory = /x", "the nearest is 'cache_dir'"},
		{"log = /x", "the nearest is 'log_file'"},
		{"uid = 1\r\nmemory = lots\r\n", "test.conf:2: memory: expected auto or a size"},
		{"memory = 512", "'512' is 512 B, and the least is 64.0 MiB"},
		{"memory 1G\nfoo = 1", "test.conf:1: expected KEY = VALUE"},
		{"predict = maybe", "predict: expected yes or no, not 'maybe'"},
		{"patience = 0", "patience: expected a time"},
		{"patience = 4000000000h", "patience: expected a time"},
		{"uid = -1", "uid: expected a user's name or number"},
		{"cache_dir = \"/x", "test.conf:1: the quotes do not enclose"},
		{"cache_dir = $TMPDIR/x", "only ~/ is expanded"},
		{"cache_dir = off", "cache_dir: 'off' is no path"},
		{"log_file = None", "or write ./None"},
		{"trace_file = yes", "or write ./yes"},
		{"[stridefs\nmemory = 1G", "test.conf:1: expected KEY = VALUE"},
		{"[imagenet]\nmemory = 1G", "test.conf:2: memory is under [imagenet]"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		int status = load(faults[i][0], NULL);

		fprintf(stderr, "%s\n", error.message);
		CHECK(status < 0 && status != -EINVAL && strstr(error.message, faults[i][1]));
	}
	CHECK(load(NULL, "memroy=1G") == -EINVAL && strstr(error.message, "nearest is 'memory'"));
	CHECK(load(NULL, "memory") == -EINVAL && strstr(error.message, "memory needs a value"));
}

static void paths_become_absolute(void)
{
	CHECK(setenv("HOME", "/home/someone", 1) == 0);
	CHECK(load(NULL, "cache_dir=~/c,log_file=a\\,b,trace_file=\"c,d\"") == 0);
	CHECK(strcmp(mount->source.store.cache_dir, "/home/someone/c") == 0);
	CHECK(is_here(mount->log_file, "/a,b") && is_here(mount->trace_file, "/c,d"));

	CHECK(mkdir("project", 0700) == 0);
	save("project/a.conf", "cache_dir = cache\n");
	CHECK(load_file("project/a.conf") == 0);
	CHECK(is_here(mount->source.store.cache_dir, "/project/cache"));
}

static void percentages_are_of_memory_and_of_the_cache_disk(void)
{
	struct statvfs disk;

	CHECK(load(NULL, "memory=50%,cache_size=50%,cache_dir=not/made/yet") == 0);
	CHECK(mount->source.memory_bytes == memory_measure().limit_bytes / 2);
	CHECK(statvfs(".", &disk) == 0);
	CHECK(mount->source.store.cache_bytes == disk.f_blocks * disk.f_frsize / 2);
}

static void options_from_fstab_are_accepted(void)
{
	CHECK(load(NULL, "rw,ro,defaults,noatime,nofail,_netdev,user,x-systemd.automount,dev,suid,,"
	                 "nosuid,noexec,auto_unmount,context=\"a:b:c0,c1\",memory=64M") == 0);
	CHECK(strcmp(mount->fuse_options, "nosuid,noexec,auto_unmount,context=\"a:b:c0,c1\"") == 0);
	CHECK(mount->source.memory_bytes == 64 * MIB);
}

TEST_MAIN(CASE(sizes_read_as_people_type_them), CASE(defaults_need_no_file),
          CASE(every_setting_reaches_its_field), CASE(auto_is_a_region_and_default_is_a_profile),
          CASE(later_sources_win), CASE(untidy_files_read_like_clean_ones),
          CASE(long_lines_stay_whole), CASE(files_that_are_not_settings_are_refused),
          CASE(faults_name_the_file_the_line_and_the_cause), CASE(paths_become_absolute),
          CASE(percentages_are_of_memory_and_of_the_cache_disk),
          CASE(options_from_fstab_are_accepted))
