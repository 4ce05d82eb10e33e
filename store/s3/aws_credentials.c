#include "store/s3/aws_credentials.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "base/background.h"
#include "base/log.h"
#include "store/s3/aws_sources.h"

#define RELOAD_AHEAD_S 300
#define MIN_RELOAD_INTERVAL_S 1
#define FAILED_RELOAD_INTERVAL_S 10

#define NEEDS_AWS " needs `aws configure export-credentials` (AWS CLI 2)"
#define EXPORT_CREDENTIALS \
	"AWS_CLI_AUTO_PROMPT=off exec aws configure export-credentials --format process --profile=\"$1\""
/* An aws too old for the profile would go on down its chain, to other keys. */
#define WITHOUT_FALLBACK                                                                    \
	"unset AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_CONTAINER_CREDENTIALS_FULL_URI; " \
	"AWS_EC2_METADATA_DISABLED=true BOTO_CONFIG=/dev/null "

/* One pass down the chain of sources. Each gives either keys or a document. */
struct search {
	const struct aws_credentials *credentials;
	struct aws_profile *profile; /* as the files stand now */
	const char *source;          /* for messages; NULL if there is none */
	char *json;
	json_t *document;
	struct aws_keys keys; /* they lie in the profile, the document or the environment */
	time_t expiry;        /* 0: not known */
	struct error *error;
};

struct aws_credentials {
	struct aws_sources *sources;
	bool is_anonymous, ignores_environment;
	int (*ask_role)(struct aws_sources *, const char *address, char **json, struct error *);
	char *role_address;
	struct background reloader;

	/* These times are of the wall clock, which goes on while a machine sleeps. */
	pthread_mutex_t lock;
	struct search present; /* the last that worked. Its source is that of all later ones */
	time_t reload_time;    /* 0: not before the keys are refused */
	time_t earliest_reload_time;
	bool is_reloading;
};

static int take_keys(struct search *search, const char *access_key, const char *secret_key,
                     const char *token)
{
	if (!access_key || !*access_key)
		return error_say(search->error, -EINVAL, "gives no access key id");
	if (!secret_key || !*secret_key)
		return error_say(search->error, -EINVAL, "gives no secret access key");
	if (strpbrk(access_key, "\r\n") || strpbrk(secret_key, "\r\n") ||
	    (token && strpbrk(token, "\r\n")))
		return error_say(search->error, -EINVAL, "gives a key with a line break in it");
	search->keys = (struct aws_keys){access_key, secret_key, token && *token ? token : NULL};
	return 0;
}

/* RFC 3339. 0 if it is anything else. */
static time_t parse_time(const char *text)
{
	struct tm fields = {0};
	const char *zone = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &fields) : NULL;

	if (!zone)
		return 0;
	strptime(zone + strspn(zone, ".0123456789"), "%z", &fields);

	long zone_s = fields.tm_gmtoff;

	return timegm(&fields) - zone_s;
}

static const char *member(const json_t *document, const char *name)
{
	return json_string_value(json_object_get(document, name));
}

static int parse_document(struct search *search)
{
	const json_t *document = search->document = json_loads(search->json, 0, NULL);

	if (!document)
		return error_say(search->error, -EBADMSG, "gives something that is not JSON");
	search->expiry = parse_time(member(document, "Expiration"));
	return take_keys(search, member(document, "AccessKeyId"),
	                 member(document, "SecretAccessKey"),
	                 FIRST_OF(member(document, "SessionToken"), member(document, "Token")));
}

/* To botocore an empty value is set, and hides those after it. */
static const char *key_of(const struct search *search, const char *key)
{
	return FIRST_OF(aws_profile_get_in(search->profile, AWS_CREDENTIALS, key),
	                aws_profile_get_in(search->profile, AWS_CONFIG, key));
}

static const char *variable_or_key(const struct search *search, const char *name, const char *key)
{
	return FIRST_OF(search->credentials->ignores_environment ? NULL : getenv(name),
	                key_of(search, key), "");
}

static const char *access_key_in(const struct search *search, enum aws_section section)
{
	return aws_profile_get_in(search->profile, section, "aws_access_key_id");
}

/* Keys of two files are never mixed. */
static int use_keys(struct search *search, const char *source, enum aws_section section)
{
	const struct aws_profile *profile = search->profile;
	const char *token = FIRST_OF(aws_profile_get_in(profile, section, "aws_security_token"),
	                             aws_profile_get_in(profile, section, "aws_session_token"));

	search->source = source;
	return take_keys(search, access_key_in(search, section),
	                 aws_profile_get_in(profile, section, "aws_secret_access_key"),
	                 section <= AWS_CONFIG ? token : NULL);
}

static int run(struct search *search, const char *source, const char *command)
{
	search->source = source;
	return aws_ask_process(search->credentials->sources, command, &search->json, search->error);
}

/* In the order of botocore's chain. A source that is set up but fails ends the search. */
static int search_profile(struct search *search)
{
	const char *command = key_of(search, "credential_process");
	struct aws_web_identity identity = {
		variable_or_key(search, "AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"),
		variable_or_key(search, "AWS_ROLE_ARN", "role_arn"),
		variable_or_key(search, "AWS_ROLE_SESSION_NAME", "role_session_name"),
	};

	if (key_of(search, "role_arn") && !key_of(search, "web_identity_token_file"))
		return run(search, "role_arn" NEEDS_AWS, EXPORT_CREDENTIALS);
	if (*identity.token_file) {
		search->source = "web identity";
		return aws_ask_sts(search->credentials->sources, identity, &search->json,
		                   search->error);
	}
	if (key_of(search, "sso_session") || key_of(search, "sso_role_name") ||
	    key_of(search, "sso_account_id"))
		return run(search, "SSO" NEEDS_AWS, WITHOUT_FALLBACK EXPORT_CREDENTIALS);
	if (access_key_in(search, AWS_CREDENTIALS))
		return use_keys(search, "the credentials file", AWS_CREDENTIALS);
	if (key_of(search, "login_session") && (command || access_key_in(search, AWS_CONFIG)))
		return error_say(search->error, -EINVAL,
		                 "the profile has login_session and other credentials; remove one");
	if (key_of(search, "login_session"))
		return run(search, "login_session" NEEDS_AWS, WITHOUT_FALLBACK EXPORT_CREDENTIALS);
	if (command)
		return run(search, "credential_process", command);
	if (access_key_in(search, AWS_CONFIG))
		return use_keys(search, "the config file", AWS_CONFIG);
	if (aws_environment("AWS_CREDENTIAL_FILE"))
		return error_say(search->error, -ENOTSUP,
		                 "AWS_CREDENTIAL_FILE is not supported; use ~/.aws/credentials");
	for (enum aws_section boto = AWS_SYSTEM_BOTO; boto <= AWS_USER_BOTO; boto++)
		if (access_key_in(search, boto))
			return use_keys(search, "boto's file", boto);
	return 0;
}

static int search_chain(struct search *search)
{
	const struct aws_credentials *credentials = search->credentials;

	if (credentials->is_anonymous)
		return 0;
	if (credentials->ask_role) {
		search->source = "s3_role";
		return credentials->ask_role(credentials->sources, credentials->role_address,
		                             &search->json, search->error);
	}
	if (aws_environment("AWS_ACCESS_KEY_ID") && !credentials->ignores_environment) {
		search->source = "the environment";
		return take_keys(search, getenv("AWS_ACCESS_KEY_ID"),
		                 getenv("AWS_SECRET_ACCESS_KEY"),
		                 FIRST_OF(aws_environment("AWS_SECURITY_TOKEN"),
		                          getenv("AWS_SESSION_TOKEN")));
	}

	int status =
		aws_profile_reload(credentials->sources->profile, &search->profile, search->error);

	return status < 0 ? status : search_profile(search);
}

static void search_release(struct search *search)
{
	aws_profile_free(search->profile);
	json_decref(search->document);
	free(search->json);
}

static int load(struct aws_credentials *credentials, struct error *error)
{
	const char *source = credentials->present.source;
	struct search search = {.credentials = credentials, .error = error};
	int status = search_chain(&search);

	if (status == 0 && search.json)
		status = parse_document(&search);
	if (status < 0 && search.source)
		error_prefix(error, "%s", search.source);
	/* A file that is caught while it is being rewritten must not make us someone else. */
	if (status == 0 && source && strcmp(search.source ?: "", source) != 0)
		status = error_say(error, -ENOENT, "%s: no longer gives the keys", source);

	time_t now = time(NULL), left_s = search.expiry - now;

	AUTO_LOCK(&credentials->lock);
	search_release(status < 0 ? &search : &credentials->present);
	if (status == 0) {
		credentials->present = search;
		credentials->reload_time =
			search.expiry ? search.expiry - MIN(left_s / 2, RELOAD_AHEAD_S) : 0;
	}
	credentials->earliest_reload_time =
		now + (status < 0 ? FAILED_RELOAD_INTERVAL_S : MIN_RELOAD_INTERVAL_S);
	credentials->is_reloading = false;
	return status;
}

static uint64_t reload(void *context)
{
	struct aws_credentials *credentials = context;
	struct error error;

	if (load(credentials, &error) < 0 && !credentials->sources->cancelled)
		log_warning("cannot reload the credentials: %s", error.message);
	return NEVER_NS;
}

int aws_credentials_create(const struct store_options *options, const struct aws_profile *profile,
                           struct aws_credentials **out, struct error *error)
{
	const struct s3_options *s3 = &options->s3;
	AUTO(aws_credentials) credentials = malloc(sizeof(*credentials));
	const char *role = s3->role ?: "";

	if (!credentials)
		return error_no_memory(error);
	*credentials = (struct aws_credentials){
		.is_anonymous = s3->anonymous,
		.ignores_environment = s3->profile != NULL,
		.ask_role = strcasecmp(role, "container") == 0  ? aws_ask_container
	                    : strcasecmp(role, "instance") == 0 ? aws_ask_instance
	                                                        : NULL,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (s3->role_address && !(credentials->role_address = strdup(s3->role_address)))
		return error_no_memory(error);

	int status = aws_sources_open(options, profile, &credentials->sources, error);

	if (status == 0)
		status = load(credentials, error);
	if (status < 0)
		return status;
	status = background_start(&credentials->reloader, "credentials", reload, credentials);
	if (status < 0)
		return error_set(error, status, "cannot start a thread");
	if (!credentials->present.source && !s3->anonymous &&
	    (aws_environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
	     aws_environment("AWS_CONTAINER_CREDENTIALS_FULL_URI")))
		log_warning("requests are not signed: the container's keys need s3_role=container");
	*out = TAKE(credentials);
	return 0;
}

void aws_credentials_free(struct aws_credentials *credentials)
{
	if (!credentials)
		return;
	if (credentials->sources) {
		credentials->sources->cancelled = true;
		background_stop(&credentials->reloader);
		remote_close(&credentials->sources->remote);
	}
	search_release(&credentials->present);
	free(credentials->role_address);
	free(credentials);
}

/* Under the lock. */
static void start_reload(struct aws_credentials *credentials)
{
	if (credentials->is_reloading || time(NULL) < credentials->earliest_reload_time)
		return;
	credentials->is_reloading = true;
	background_wake(&credentials->reloader, 0);
}

const struct aws_keys *aws_credentials_lock(struct aws_credentials *credentials)
{
	pthread_mutex_lock(&credentials->lock);
	if (credentials->reload_time && time(NULL) >= credentials->reload_time)
		start_reload(credentials);
	return &credentials->present.keys;
}

void aws_credentials_unlock(struct aws_credentials *credentials)
{
	pthread_mutex_unlock(&credentials->lock);
}

void aws_credentials_distrust(struct aws_credentials *credentials)
{
	AUTO_LOCK(&credentials->lock);
	start_reload(credentials);
}
