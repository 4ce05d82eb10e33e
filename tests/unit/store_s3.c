/* Where and how often requests to S3 go, and how they are signed. Nothing here opens a connection.
 */
#include <limits.h>

#include "base/clock.h"
#include "store/http/range_cache.h"
#include "store/http/rate_limit.h"
#include "store/s3/s3_address.h"
#include "store/s3/s3_signature.h"
#include "tests/unit/check.h"

static void check_url(const char *location, struct s3_options options, const char *expected)
{
	AUTO(aws_profile) profile = NULL;
	struct s3_address address = {0};
	struct error error;

	setenv("HOME", ".", 1);
	CHECK(aws_profile_load(NULL, &profile, &error) == 0);

	int status = s3_address_parse(location, &options, profile, &address, &error);
	AUTO_FREE char *url = status == 0 ? s3_address_url(&address, NULL, NULL) : NULL;

	puts(url ? url : error.message);
	CHECK(expected ? url && strcmp(url, expected) == 0 : status == -EINVAL);
	s3_address_release(&address);
}

static void aws_is_addressed_by_host_where_its_certificate_allows(void)
{
	clearenv();
	check_url("s3://b/k", (struct s3_options){0}, "https://b.s3.us-east-1.amazonaws.com/k");
	check_url("s3://b.c/k", (struct s3_options){.region = "eu-west-1"},
	          "https://s3.eu-west-1.amazonaws.com/b.c/k");
	check_url("s3://b/k", (struct s3_options){.region = "cn-north-1", .addressing = "path"},
	          "https://s3.cn-north-1.amazonaws.com.cn/b/k");
}

static void each_partition_has_its_domain(void)
{
	const char *const urls[][2] = {
		{"us-gov-west-1", "https://b.s3.us-gov-west-1.amazonaws.com/k"},
		{"eusc-de-east-1", "https://b.s3.eusc-de-east-1.amazonaws.eu/k"},
		{"us-iso-east-1", "https://b.s3.us-iso-east-1.c2s.ic.gov/k"},
		{"us-isob-east-1", "https://b.s3.us-isob-east-1.sc2s.sgov.gov/k"},
		{"us-isof-south-1", "https://b.s3.us-isof-south-1.csp.hci.ic.gov/k"},
		{"eu-isoe-west-1", "https://b.s3.eu-isoe-west-1.cloud.adc-e.uk/k"},
	};

	clearenv();
	for (size_t i = 0; i < ARRAY_SIZE(urls); i++)
		check_url("s3://b/k", (struct s3_options){.region = urls[i][0]}, urls[i][1]);
}

static void a_tenants_bucket_is_addressed_by_path(void)
{
	clearenv();
	check_url("s3://lab:b/k@2",
	          (struct s3_options){.endpoint = "host", .addressing = "virtual"},
	          "https://host/lab%3Ab/k%402");
	check_url("s3://:b/k", (struct s3_options){.endpoint = "host:443"}, "https://host/%3Ab/k");
}

static void other_endpoints_are_addressed_by_path_but_for_oss(void)
{
	clearenv();
	check_url("s3://b/d/../a b+%2F", (struct s3_options){.endpoint = "http://host:9000/"},
	          "http://host:9000/b/d/../a%20b%2B%252F");
	check_url("s3://b/k", (struct s3_options){.endpoint = "oss-cn-hangzhou.aliyuncs.com"},
	          "https://b.oss-cn-hangzhou.aliyuncs.com/k");
}

static void settings_beat_the_environment_which_beats_the_profile(void)
{
	FILE *config = fopen("config", "w");

	fputs("[default]\nendpoint_url = http://general\nservices = own\n"
	      "s3 =\n  addressing_style = virtual\n"
	      "[services own]\ns3 =\n  endpoint_url = http://service\n"
	      "sts =\n  endpoint_url = http://other\n",
	      config);
	fclose(config);
	clearenv();
	setenv("AWS_CONFIG_FILE", "config", 1);
	check_url("s3://b/k", (struct s3_options){0}, "http://b.service/k");
	setenv("AWS_ENDPOINT_URL", "http://all", 1);
	check_url("s3://b/k", (struct s3_options){0}, "http://b.all/k");
	setenv("AWS_ENDPOINT_URL_S3", "http://s3", 1);
	check_url("s3://b/k", (struct s3_options){0}, "http://b.s3/k");
	check_url("s3://b/k", (struct s3_options){.endpoint = "http://set", .addressing = "path"},
	          "http://set/b/k");
}

static void malformed_locations_are_refused(void)
{
	const char *locations[] = {"s3://", "s3://k:s@b/k", "s3://AKIA1:se/cret@b/k",
	                           "s3://host:9000/b/k", "s3://a:b:c/k"};

	clearenv();
	for (size_t i = 0; i < ARRAY_SIZE(locations); i++)
		check_url(locations[i], (struct s3_options){0}, NULL);
	check_url("s3://b/k", (struct s3_options){.region = "other.example/"}, NULL);
	check_url("s3://b/k", (struct s3_options){.endpoint = "ftp://host"}, NULL);
}

static void check_signature(struct http_request request, const char *payload_hash, const char *end)
{
	struct aws_keys keys = {.access_key = "AKIAIOSFODNN7EXAMPLE",
	                        .secret_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
	struct http_exchange copy = {
		.request = {.method = request.method, .url = strdup(request.url)}};
	time_t may_24_2013 = 1369353600;

	for (const struct http_header *header = request.headers; header->name; header++)
		CHECK(http_add_header(&copy.request, header->name, header->value));
	CHECK(s3_sign(&copy.request, payload_hash, &keys, "us-east-1", may_24_2013));

	const char *authorization = copy.request.headers[copy.request.header_count - 1].value;

	CHECK(strcmp(strrchr(authorization, '=') + 1, end) == 0);
	http_exchange_release(&copy);
}

/* The four examples of "Signature Calculations for the Authorization Header", in S3's manual. */
static void the_published_examples_are_signed_alike(void)
{
#define BUCKET "https://examplebucket.s3.amazonaws.com/"
	const char *empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

	check_signature((struct http_request){"GET", BUCKET "test.txt",
	                                      .headers = {{"range", "bytes=0-9"}}},
	                empty, "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
	check_signature(
		(struct http_request){"PUT", BUCKET "test%24file.text",
	                              .headers = {{"x-amz-storage-class", "REDUCED_REDUNDANCY"},
	                                          {"date", "Fri, 24 May 2013 00:00:00 GMT"}}},
		"44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072",
		"98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
	check_signature((struct http_request){"GET", .url = BUCKET "?lifecycle="}, empty,
	                "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
	check_signature((struct http_request){"GET", .url = BUCKET "?max-keys=2&prefix=J"}, empty,
	                "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

struct traffic {
	struct rate_limit limit;
	uint64_t now_ns;
	unsigned sent, accepted; /* in the last second */
};

/* An eager client, and a server that accepts @quota a second and refuses one in @flaky anyway. */
static void send_for(struct traffic *traffic, unsigned seconds, unsigned quota, unsigned flaky)
{
	for (unsigned ms = 0; ms < 1000 * seconds; ms++, traffic->now_ns += NS_PER_MS) {
		if (ms % 1000 == 0)
			traffic->sent = traffic->accepted = 0;
		while (traffic->limit.next_start_ns <= traffic->now_ns) {
			bool is_refused =
				++traffic->sent % flaky == 0 || traffic->accepted == quota;

			traffic->accepted += !is_refused;
			rate_limit_count_start(&traffic->limit, traffic->now_ns);
			rate_limit_count_reply(&traffic->limit, traffic->now_ns, is_refused, 0);
		}
	}
}

static void an_eager_client_stays_under_the_rate_of_one_key(void)
{
	struct traffic traffic = {.now_ns = 5 * NS_PER_S};

	for (int second = 0; second < 5; second++) {
		send_for(&traffic, 1, UINT_MAX, 10);
		CHECK(traffic.sent > 3000 && traffic.sent < 5000);
	}
}

static void the_rate_follows_what_the_server_accepts(void)
{
	struct traffic traffic = {0};

	for (unsigned quota = 50; quota < 3000; quota *= 3) {
		send_for(&traffic, 10, quota, UINT_MAX);
		for (int second = 0; second < 20; second++) {
			send_for(&traffic, 1, quota, UINT_MAX);
			CHECK(traffic.accepted > 0.9 * quota && traffic.sent < 1.6 * quota);
		}
	}
	send_for(&traffic, 5, 0, 1);
	CHECK(traffic.sent <= 25);
	send_for(&traffic, 35, UINT_MAX, UINT_MAX);
	CHECK(traffic.sent > 3000);
}

static void a_silent_range_cache_is_tried_more_rarely_than_a_closed_one(void)
{
	const struct http_reply none = {0};
	struct range_cache cache = {.url = "http://cache"};

	range_cache_note_failure(&cache, &none, clock_now_ns(), "refused");
	CHECK(range_cache_admits(&cache, clock_now_ns() + 20 * NS_PER_S));
	range_cache_note_failure(&cache, &none, clock_now_ns() - 5 * NS_PER_S, "silent");
	CHECK(!range_cache_admits(&cache, clock_now_ns() + 30 * NS_PER_S));
	CHECK(range_cache_admits(&cache, clock_now_ns() + 90 * NS_PER_S));
}

TEST_MAIN(CASE(an_eager_client_stays_under_the_rate_of_one_key),
          CASE(a_silent_range_cache_is_tried_more_rarely_than_a_closed_one),
          CASE(the_rate_follows_what_the_server_accepts),
          CASE(the_published_examples_are_signed_alike), CASE(each_partition_has_its_domain),
          CASE(a_tenants_bucket_is_addressed_by_path),
          CASE(aws_is_addressed_by_host_where_its_certificate_allows),
          CASE(other_endpoints_are_addressed_by_path_but_for_oss),
          CASE(settings_beat_the_environment_which_beats_the_profile),
          CASE(malformed_locations_are_refused))
