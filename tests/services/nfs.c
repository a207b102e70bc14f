#include "nfs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>

static bool imitating;
static unsigned refusals;

void nfs_imitate(void)
{
    imitating = true;
}

unsigned nfs_refusals(void)
{
    return refusals;
}

static int refuse(int error)
{
    refusals++;
    errno = error;
    return -1;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names
int __real_openat(int directory, const char *path, int flags, ...);
int __real_renameat2(int directory, const char *path, int new_directory, const char *new_path,
                     unsigned flags);
int __wrap_openat(int directory, const char *path, int flags, mode_t mode);
int __wrap_renameat2(int directory, const char *path, int new_directory, const char *new_path,
                     unsigned flags);

int __wrap_openat(int directory, const char *path, int flags, mode_t mode)
{
    return imitating && (flags & O_TMPFILE) == O_TMPFILE
               ? refuse(EOPNOTSUPP)
               : __real_openat(directory, path, flags, mode);
}

int __wrap_renameat2(int directory, const char *path, int new_directory, const char *new_path,
                     unsigned flags)
{
    return imitating && flags != 0
               ? refuse(EINVAL)
               : __real_renameat2(directory, path, new_directory, new_path, flags);
}
// NOLINTEND(bugprone-reserved-identifier)
