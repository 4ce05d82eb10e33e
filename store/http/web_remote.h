/* An object on a web server. */
#pragma once

#include "store/http/remote.h"

/* Sends nothing yet. Refuses any other kind of @url than http(s). */
int web_remote_open(const char *url, const struct store_options *options, struct remote **out,
                    struct error *error);
