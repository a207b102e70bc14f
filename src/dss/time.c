/* Times are written as RFC 9581 extended times, the one form that keeps every nanosecond. The two
 * forms of RFC 8949 section 3.4 are read as well. */
#include <ctype.h>
#include <stdlib.h>

#include "dss/number.h"

enum { NS_PER_SECOND = 1000000000, KEY_SECONDS = 1, KEY_NANOSECONDS = -9 };

int rmc_pack_time(rmc_buffer_t *buffer, const struct timespec *time)
{
    enum { PACKED_SIZE = 20 };
    if (time->tv_nsec < 0 || time->tv_nsec >= NS_PER_SECOND)
        return RMC_EINVAL;
    int rc = rmc_buffer_reserve(buffer, PACKED_SIZE);
    if (rc != 0)
        return rc;
    (void)rmc_pack_tag(buffer, RMC_CBOR_TAG_EXTENDED_TIME);
    (void)rmc_pack_map(buffer, 2);
    (void)rmc_cbor_write(buffer, RMC_CBOR_UNSIGNED, KEY_SECONDS);
    (void)rmc_pack_int64(buffer, time->tv_sec);
    (void)rmc_cbor_write(buffer, RMC_CBOR_NEGATIVE, -1 - KEY_NANOSECONDS);
    return rmc_pack_uint32(buffer, (uint32_t)time->tv_nsec);
}

/* Rounds to the nearest nanosecond. */
static int split_seconds(double seconds, struct timespec *time)
{
    const double limit = (double)(UINT64_C(1) << (8 * sizeof(time_t) - 1));
    if (!(seconds > -limit && seconds < limit - 1))
        return RMC_ERANGE;
    time_t whole = (time_t)seconds;
    if ((double)whole > seconds)
        whole--;
    long half_ns = (long)((seconds - (double)whole) * 2 * (double)NS_PER_SECOND);
    long ns = (half_ns + 1) / 2;
    *time = (struct timespec){.tv_sec = whole + ns / NS_PER_SECOND, .tv_nsec = ns % NS_PER_SECOND};
    return 0;
}

static int read_epoch(rmc_buffer_t *in, struct timespec *time)
{
    rmc_number_t number;
    int rc = rmc_number_read(in, &number);
    if (rc != 0)
        return rc;
    if (number.kind == RMC_NUMBER_REAL)
        return split_seconds(rmc_number_real(number), time);
    return rmc_number_store(number, (rmc_format_t){RMC_FORMAT_SIGNED, sizeof(time_t), false},
                            &time->tv_sec);
}

/* The keys -3, -6 and -9 hold milliseconds, microseconds and nanoseconds. */
static int read_fraction(rmc_buffer_t *in, int64_t key, long *ns)
{
    if (key != -3 && key != -6 && key != KEY_NANOSECONDS)
        return RMC_ERANGE;
    uint32_t unit_ns = 1;
    for (; key > KEY_NANOSECONDS; key--)
        unit_ns *= 10;
    uint32_t units = 0;
    int rc = rmc_unpack_uint32(in, &units);
    if (rc == 0 && units >= NS_PER_SECOND / unit_ns)
        return RMC_ERANGE;
    *ns = (long)units * (long)unit_ns;
    return rc;
}

/* An unknown key may change what the time means, so it is refused and not ignored. */
static int read_extended(rmc_buffer_t *in, struct timespec *time)
{
    rmc_cbor_head_t map;
    long fraction_ns = 0;
    unsigned bases = 0;
    unsigned fractions = 0;
    int rc = rmc_cbor_expect(in, RMC_CBOR_MAP, &map);
    while (rc == 0 && rmc_cbor_more(in, &map)) {
        int64_t key = 0;
        rc = rmc_unpack_int64(in, &key);
        if (rc == 0 && key == KEY_SECONDS)
            rc = bases++ == 0 ? read_epoch(in, time) : RMC_ETYPE;
        else if (rc == 0)
            rc = fractions++ == 0 ? read_fraction(in, key, &fraction_ns) : RMC_ETYPE;
    }
    if (rc != 0)
        return rc;
    if (bases == 0 || (fractions > 0 && time->tv_nsec != 0))
        return RMC_ETYPE;
    time->tv_nsec += fraction_ns;
    return 0;
}

/* Returns where the fraction of a second ends. Digits below a nanosecond must be zero. */
static const char *parse_fraction(const char *text, long *ns)
{
    if (*text != '.')
        return text;
    long unit = NS_PER_SECOND / 10;
    for (text++; isdigit((unsigned char)*text) && (unit > 0 || *text == '0'); text++, unit /= 10)
        *ns += (*text - '0') * unit;
    return text;
}

/* RFC 3339, as in 2024-02-29T12:00:00.5+01:00. */
static int parse_date(const char *text, struct timespec *time)
{
    struct tm date = {0};
    struct tm zone = {0};
    text = strptime(text, "%Y-%m-%dT%H:%M:%S", &date);
    if (text != NULL)
        text = strptime(parse_fraction(text, &time->tv_nsec), "%z", &zone);
    if (text == NULL || *text != '\0')
        return RMC_ERANGE;

    /* timegm would turn 30 February into a day in March. A leap second may carry, though. */
    struct tm written = date;
    date.tm_sec = 0;
    time->tv_sec = timegm(&date) + written.tm_sec - zone.tm_gmtoff;
    return date.tm_mday == written.tm_mday ? 0 : RMC_ERANGE;
}

static int read_date(rmc_buffer_t *in, struct timespec *time)
{
    char *text = NULL;
    int rc = rmc_unpack_string(in, &text);
    if (rc != 0)
        return rc;
    rc = text == NULL ? RMC_ETYPE : parse_date(text, time);
    free(text);
    return rc;
}

static int read_time(rmc_buffer_t *in, struct timespec *time)
{
    rmc_cbor_head_t tag;
    int rc = rmc_cbor_expect(in, RMC_CBOR_TAG, &tag);
    if (rc != 0)
        return rc;
    switch (tag.argument) {
    case RMC_CBOR_TAG_DATE_TEXT:
        return read_date(in, time);
    case RMC_CBOR_TAG_EPOCH:
        return read_epoch(in, time);
    case RMC_CBOR_TAG_EXTENDED_TIME:
        return read_extended(in, time);
    default:
        return RMC_ETYPE;
    }
}

int rmc_unpack_time(rmc_buffer_t *buffer, struct timespec *time)
{
    size_t start = buffer->position;
    struct timespec value = {0};
    int rc = read_time(buffer, &value);
    if (rc == 0)
        *time = value;
    return rmc_buffer_end_read(buffer, start, rc);
}
