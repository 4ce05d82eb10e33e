/* Where and how often requests to S3 go. Nothing here opens a connection. */
#include "store/rate_limit.h"
#include "store/s3/s3_address.h"
#include "tests/unit/check.h"

static void check_url(const char *location, struct s3_options options, const char *expected)
{
	AUTO(aws_profile) profile = NULL;
	struct s3_address address = {0};
	struct error error;

	setenv("HOME", ".", 1);
	CHECK(aws_profile_load(NULL, &profile, &error) == 0);

	int status = s3_address_parse(location, &options, profile, &address, &error);
	AUTO_FREE char *url = status == 0 ? s3_address_url(&address) : NULL;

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
	const char *locations[] = {"s3://", "s3://b", "s3://b/", "s3://b/folder/", "s3://k:s@b/k"};

	clearenv();
	for (size_t i = 0; i < ARRAY_SIZE(locations); i++)
		check_url(locations[i], (struct s3_options){0}, NULL);
	check_url("s3://b/k", (struct s3_options){.region = "other.example/"}, NULL);
	check_url("s3://b/k", (struct s3_options){.endpoint = "ftp://host"}, NULL);
}

static void an_eager_client_stays_under_the_rate_of_one_key(void)
{
	struct rate_limit limit = {0};
	unsigned starts[10] = {0};

	for (uint64_t now_ns = 5 * NS_PER_S; now_ns < 10 * NS_PER_S; now_ns += NS_PER_MS)
		for (; rate_limit_next_start_ns(&limit) <= now_ns; starts[now_ns / NS_PER_S]++)
			rate_limit_count_start(&limit, now_ns);
	for (int second = 5; second < 10; second++)
		CHECK(starts[second] > 3000 && starts[second] < 5000);
}

TEST_MAIN(CASE(an_eager_client_stays_under_the_rate_of_one_key),
          CASE(aws_is_addressed_by_host_where_its_certificate_allows),
          CASE(other_endpoints_are_addressed_by_path_but_for_oss),
          CASE(settings_beat_the_environment_which_beats_the_profile),
          CASE(malformed_locations_are_refused))
