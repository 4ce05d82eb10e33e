/* Where a web identity's token would be sent. Nothing here opens a connection. */
#include "store/s3/s3_address.h"
#include "tests/unit/check.h"

static void check_url(const char *variable, const char *value, const char *expected)
{
	AUTO(aws_profile) profile = NULL;

	CHECK(clearenv() == 0 && setenv("HOME", "/nonexistent", 1) == 0);
	CHECK(setenv(variable, value, 1) == 0 && aws_profile_load(NULL, &profile, NULL) == 0);

	AUTO_FREE char *url = aws_sts_url(profile);

	CHECK(url && strcmp(url, expected) == 0);
}

static void sts_is_in_the_regions_partition(void)
{
	check_url("AWS_REGION", "eu-west-1", "https://sts.eu-west-1.amazonaws.com");
	check_url("AWS_DEFAULT_REGION", "cn-north-1", "https://sts.cn-north-1.amazonaws.com.cn");
	check_url("AWS_REGION", "eusc-de-east-1", "https://sts.eusc-de-east-1.amazonaws.eu");
	check_url("AWS_REGION", "", "https://sts.us-east-1.amazonaws.com");
	check_url("AWS_REGION", "other.example/", "https://sts.us-east-1.amazonaws.com");
}

static void an_endpoint_without_a_scheme_is_encrypted(void)
{
	check_url("AWS_ENDPOINT_URL", "minio.example:9000", "https://minio.example:9000");
}

TEST_MAIN(CASE(sts_is_in_the_regions_partition), CASE(an_endpoint_without_a_scheme_is_encrypted))
