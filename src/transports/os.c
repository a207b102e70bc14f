#include "transports/os.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void rmc_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

void rmc_signals_block(sigset_t *before)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked;

    sigfillset(&blocked);
    for (size_t i = 0; i < RMC_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, before);
}

int rmc_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    sigset_t before;

    rmc_signals_block(&before);
    int rc = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (rc == 0)
        pthread_setname_np(*thread, name);
    return rc;
}

uint64_t rmc_identify_file(const char *path)
{
    char boot[64] = "";
    struct stat file;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && read(fd, boot, sizeof boot - 1) > 0 && stat(path, &file) == 0;

    rmc_close(&fd);
    if (!known)
        return 0;
    uint64_t state = rmc_hash_text(boot) ^ file.st_dev;
    state = rmc_random(&state) ^ file.st_ino;
    return rmc_random(&state) | 1;
}

uint64_t rmc_identify_network_namespace(void)
{
    struct stat file;
    return stat(RMC_NETWORK_NAMESPACE, &file) == 0 ? file.st_ino : 0;
}

/* Replaces control characters, since the text quotes the user's input and may go to a terminal. */
RMC_PRINTF(2, 0) static void format_line(rmc_error_t *error, const char *format, va_list arguments)
{
    vsnprintf(error->text, sizeof error->text, format, arguments);
    for (char *at = error->text; *at != '\0'; at++) {
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    }
}

int rmc_fail(rmc_error_t *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_line(error, format, arguments);
    va_end(arguments);
    return code;
}

int rmc_fail_errno(rmc_error_t *error, const char *format, ...)
{
    int cause = errno;
    va_list arguments;
    va_start(arguments, format);
    format_line(error, format, arguments);
    va_end(arguments);

    size_t used = strlen(error->text);
    snprintf(error->text + used, sizeof error->text - used, ": %s", strerrordesc_np(cause));
    return cause == ENOMEM ? RMC_ENOMEM : cause == EADDRINUSE ? RMC_EADDRINUSE : RMC_ESYSTEM;
}
