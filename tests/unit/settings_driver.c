/* settings_driver [-c FILE | -o LIST]... says whether the settings differ from the defaults. */
#include "cli/settings.h"
#include "tests/unit/check.h"

int main(int argc, char **argv)
{
	/* Static, so that their padding is equal too. */
	static struct settings defaults, given;
	struct error error = {""};
	struct given_option options[8];
	size_t count = 0;

	for (int key; count < ARRAY_SIZE(options) && (key = getopt(argc, argv, "c:o:")) != -1;)
		options[count++] = (struct given_option){key, .value = optarg};
	if (settings_load(&defaults, NULL, 0, &error) < 0 ||
	    settings_load(&given, options, count, &error) < 0)
		puts(error.message);
	else if (given.cache_size ||
	         memcmp((const char *)&given.mount, (const char *)&defaults.mount,
	                sizeof(given.mount)) != 0)
		puts("changed");
	else
		puts("default");
	return 0;
}
