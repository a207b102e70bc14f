/* The job's key. No message here may quote the file's contents. */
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

static int parse(rmc_config_reader_t *reader, char *text, size_t size)
{
    const char *path = reader->config->key_file;
    if (strlen(text) < size)
        return rmc_refuse(reader, "%s is UTF-16 or binary; a key is %u hex digits in UTF-8", path,
                          DIGITS);

    char *digits = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    digits += strspn(digits, BLANKS);
    char *end = digits + strspn(digits, RMC_HEX_DIGITS);
    bool alone = end[strspn(end, BLANKS)] == '\0' && size <= FILE_MAX;
    *end = '\0';
    reader->config->has_key =
        alone && end - digits == DIGITS &&
        OPENSSL_hexstr2buf_ex(reader->config->key, RMC_KEY_SIZE, NULL, digits, '\0');
    if (reader->config->has_key)
        return 0;
    return rmc_refuse(reader,
                      "%s must hold %u hex digits and nothing else; rmcast keygen makes a key",
                      path, DIGITS);
}

static int refuse_unread(rmc_config_reader_t *reader)
{
    return rmc_refuse(reader, "cannot read %s: %s", reader->config->key_file, strerror(errno));
}

static int read_file(rmc_config_reader_t *reader, FILE *file)
{
    struct stat status;
    if (file == NULL || fstat(fileno(file), &status) != 0)
        return refuse_unread(reader);
    if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
        return rmc_refuse(reader, "%s is not a file", reader->config->key_file);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return refuse_readable(reader, reader->config->key_file);

    /* stdio's own buffer would be freed without being wiped. */
    setvbuf(file, NULL, _IONBF, 0);
    char text[FILE_MAX + 2] = "";
    size_t size = fread(text, 1, FILE_MAX + 1, file);
    int rc = ferror(file) ? refuse_unread(reader) : parse(reader, text, size);
    explicit_bzero(text, sizeof text);
    return rc;
}

int rmc_read_key(rmc_config_reader_t *reader)
{
    rmc_config_t *config = reader->config;

    reader->source = NULL;
    reader->path = (rmc_key_path_t){{"key_file"}};
    if (config->key_file != NULL && rmc_looks_like_key(config->key_file, strlen(config->key_file)))
        return rmc_refuse(reader, "this looks like the key itself; give the path of its file");
    if (reader->key != NULL) {
        memcpy(config->key, reader->key, RMC_KEY_SIZE);
        config->has_key = true;
    }
    int rc = rmc_resolve_path(reader, &config->key_file);
    if (rc != 0 || config->has_key || config->key_file == NULL)
        return rc;

    FILE *file = fopen(config->key_file, "re");
    rc = read_file(reader, file);
    if (file != NULL)
        fclose(file);
    return rc;
}
