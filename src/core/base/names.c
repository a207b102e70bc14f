#include "core/base/names.h"

#include "dss/utf8.h"

#include <inttypes.h>
#include <rmcast/channel.h>
#include <stdio.h>

bool rmc_name_is_valid(const char *name)
{
    size_t size = name == NULL ? 0 : strnlen(name, RMC_NAME_MAX + 1);
    if (size == 0 || size > RMC_NAME_MAX)
        return false;
    for (size_t at = 0; at < size;) {
        uint32_t character;
        size_t length = rmc_utf8_decode((const uint8_t *)name + at, size - at, &character);
        if (length == 0 || rmc_character_is_control(character))
            return false;
        at += length;
    }
    return true;
}

bool rmc_channel_name_is_digits(const char *name)
{
    return name[strspn(name, "0123456789")] == '\0';
}

rmc_name_text_t rmc_name_text(const rmc_name_t *name)
{
    rmc_name_text_t out = {"some node"};

    if (name->rank != RMC_RANK_NONE)
        snprintf(out.text, sizeof out.text, "rank %" PRIu32, name->rank);
    else if (rmc_name_id(name) != 0)
        snprintf(out.text, sizeof out.text, "guest %08" PRIx32,
                 be32toh(htole32((uint32_t)rmc_name_id(name))));
    return out;
}

rmc_label_t rmc_name_label(const rmc_name_t *name, const char *host)
{
    rmc_label_t label;

    host = host != NULL ? host : "";
    snprintf(label.host, sizeof label.host, "%s", host);
    snprintf(label.text, sizeof label.text, "%s%s%s", rmc_name_text(name).text,
             *host != '\0' ? " on " : "", host);
    return label;
}
