/* An input is a server's reply to a listing. */
#include <errno.h>

#include "base/cleanup.h"
#include "store/s3/list_page.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = calloc(size + 1, 1);
	struct list_page page;

	CHECK(text);

	int status = list_page_parse(memcpy(text, data, size), size, &page);

	CHECK(status == 0 || status == -EBADMSG);
	for (size_t i = 0; status == 0 && i < page.objects.count; i++) {
		const struct listed_object *object = &page.objects.items[i];

		CHECK(object->key[object->key_bytes] == '\0' && object->size <= INT64_MAX);
	}
	list_page_release(&page);
	return 0;
}
