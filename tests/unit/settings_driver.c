/* settings_driver [-c FILE | -o LIST]... says whether the settings differ from the defaults. */
#include "cli/settings.h"
#include "tests/unit/check.h"

int main(int argc, char **argv)
{
	/* Static, so that their padding is equal too. */
	static struct settings defaults, given;
	struct error error = {""};

	for (int option; (option = getopt(argc, argv, "c:o:")) != -1;)
		CHECK(settings_add_option(&given, option, optarg, &error) == 0);
	if (settings_load(&defaults, &error) < 0 || settings_load(&given, &error) < 0)
		puts(error.message);
	else if (given.cache_size ||
	         memcmp((const char *)&given.mount, (const char *)&defaults.mount,
	                sizeof(given.mount)) != 0)
		puts("changed");
	else
		puts("default");
	return 0;
}
