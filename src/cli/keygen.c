/* rmcast keygen: makes a job's key. */
#include "cli/common/command.h"
#include "cli/common/report.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWNER_ONLY (S_IRUSR | S_IWUSR)

static bool write_key(int fd)
{
    uint8_t key[RMC_KEY_SIZE];
    char text[2 * RMC_KEY_SIZE + 1];
    if (getentropy(key, sizeof(key)) != 0)
        return false;

    for (size_t i = 0; i < sizeof(key); i++)
        snprintf(text + 2 * i, 3, "%02x", key[i]);
    text[sizeof(text) - 1] = '\n';
    errno = ENOSPC; /* a short write sets none */
    bool is_written = write(fd, text, sizeof(text)) == sizeof(text);
    explicit_bzero(key, sizeof(key));
    explicit_bzero(text, sizeof(text));
    return is_written;
}

static int keygen(const options_t *options)
{
    const char *path = options->operands[0];
    if (strcmp(path, "-") == 0)
        return report(STATUS_USAGE, "a key is never printed; name a file for it");

    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, OWNER_ONLY);
    if (fd < 0 && errno == EEXIST)
        return report(STATUS_FAILED, "%s already exists, and was left as it is", path);
    if (fd < 0)
        return report(STATUS_FAILED, "cannot create %s: %s", path, strerror(errno));

    /* The umask may have taken the owner's own rights away. */
    int status = STATUS_OK;
    if (fchmod(fd, OWNER_ONLY) != 0 || !write_key(fd) || fsync(fd) != 0) {
        status = report(STATUS_FAILED, "cannot write %s: %s", path, strerror(errno));
        unlink(path);
    }
    close(fd);
    return status;
}

const command_t command_keygen = {
    .name = "keygen",
    .summary = "make a key for a job that spans hosts",
    .details = "Writes a new random key to FILE, which only you can read. It never overwrites.\n"
               "Copy the file to each host, and name it as \"key_file\" in the config.\n\n"
               "Examples:\n"
               "  rmcast keygen job.key\n"
               "  scp -p job.key cluster.json node2:\n",
    .operands = OPERANDS_FILE,
    .run = keygen,
};
