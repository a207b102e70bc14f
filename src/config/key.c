/* The job's keys. No message here may quote a file's contents. */
#include "config/reader.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define DIGITS (2 * RMC_KEY_SIZE)
#define BLANKS " \t\r\n"

/* Enough for a key and any blank lines that an editor has added. */
#define FILE_MAX 4096

/* A longer path might not fit in the message, and half a command is worse than none. */
#define QUOTED_MAX 256

static int refuse_readable(rmc_config_reader_t *reader, const char *path)
{
    char quoted[QUOTED_MAX] = "";

    for (; *path != '\0' && strlen(quoted) < sizeof quoted - 5; path++)
        strncat(quoted, *path == '\'' ? "'\\''" : path, *path == '\'' ? 5 : 1);
    if (*path != '\0')
        return rmc_refuse(reader, "other users can read or change the key; run chmod 600 on it");
    return rmc_refuse(reader, "other users can read or change the key; run: chmod 600 '%s'",
                      quoted);
}

static int parse(rmc_config_reader_t *reader, const char *path, char *text, size_t size)
{
    rmc_keys_t *keys = &reader->config->keys;

    if (strlen(text) < size)
        return rmc_refuse(reader, "%s is UTF-16 or binary; a key is %u hex digits in UTF-8", path,
                          DIGITS);

    char *digits = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    digits += strspn(digits, BLANKS);
    char *end = digits + strspn(digits, RMC_HEX_DIGITS);
    bool alone = end[strspn(end, BLANKS)] == '\0' && size <= FILE_MAX;
    *end = '\0';
    if (alone && end - digits == DIGITS &&
        OPENSSL_hexstr2buf_ex(keys->items[keys->count++], RMC_KEY_SIZE, NULL, digits, '\0'))
        return 0;
    return rmc_refuse(reader,
                      "%s must hold %u hex digits and nothing else; rmcast keygen makes a key",
                      path, DIGITS);
}

static int refuse_unread(rmc_config_reader_t *reader, const char *path)
{
    return rmc_refuse(reader, "cannot read %s: %s", path, strerror(errno));
}

static int read_file(rmc_config_reader_t *reader, const char *path, FILE *file)
{
    struct stat status;
    if (file == NULL || fstat(fileno(file), &status) != 0)
        return refuse_unread(reader, path);
    if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
        return rmc_refuse(reader, "%s is not a file", path);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return refuse_readable(reader, path);

    /* stdio's own buffer would be freed without being wiped. */
    setvbuf(file, NULL, _IONBF, 0);
    char text[FILE_MAX + 2] = "";
    size_t size = fread(text, 1, FILE_MAX + 1, file);
    int rc = ferror(file) ? refuse_unread(reader, path) : parse(reader, path, text, size);
    explicit_bzero(text, sizeof text);
    return rc;
}

static int read_one(rmc_config_reader_t *reader, char **path)
{
    if (rmc_looks_like_key(*path, strlen(*path)))
        return rmc_refuse(reader, "this looks like the key itself; give the path of its file");
    int rc = rmc_resolve_path(reader, path);
    if (rc != 0 || reader->key != NULL)
        return rc;

    FILE *file = fopen(*path, "re");
    rc = read_file(reader, *path, file);
    if (file != NULL)
        fclose(file);
    return rc;
}

int rmc_read_keys(rmc_config_reader_t *reader)
{
    rmc_config_t *config = reader->config;
    int rc = 0;

    reader->source = NULL;
    reader->path = (rmc_key_path_t){{"key_file"}};
    if (reader->key != NULL)
        memcpy(config->keys.items[config->keys.count++], reader->key, RMC_KEY_SIZE);
    for (size_t i = 0; i < config->key_files.count && rc == 0; i++)
        rc = read_one(reader, &config->key_files.items[i]);
    return rc;
}
