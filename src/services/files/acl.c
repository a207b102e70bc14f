#include "services/files/acl.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#define ACCESS_LIST "system.posix_acl_access"
#define DEFAULT_LIST "system.posix_acl_default"

typedef struct list {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[];
} list_t;

static bool means_no_list(int error)
{
    return error == ENODATA || error == EOPNOTSUPP;
}

/* Returns the list's size, 0 if there is none, or -1. The caller frees `*list` in each case. */
static ssize_t read_list(int fd, const char *name, list_t **list)
{
    ssize_t size = fgetxattr(fd, name, NULL, 0);

    *list = size > 0 ? malloc((size_t)size) : NULL;
    if (size > 0)
        size = *list != NULL ? fgetxattr(fd, name, *list, (size_t)size) : -1;
    return size < 0 && means_no_list(errno) ? 0 : size;
}

/* With a list, the mode's group bits are the list's mask. Without the list, a user whom it named
 * gets the group's rights or the others', and a member of a named group gets the others'. */
bool rmc_acl_narrow_mode(int fd, mode_t *mode)
{
    list_t *list;
    ssize_t size = read_list(fd, ACCESS_LIST, &list);
    size_t count = size > 0 ? ((size_t)size - sizeof *list) / sizeof *list->entries : 0;
    mode_t mask = (*mode & S_IRWXG) >> 3;

    for (size_t i = 0; i < count; i++) {
        unsigned tag = le16toh(list->entries[i].e_tag);
        mode_t denied = S_IRWXO & ~(le16toh(list->entries[i].e_perm) & mask);
        if (tag == ACL_GROUP_OBJ || tag == ACL_USER)
            *mode &= ~(denied << 3);
        if (tag == ACL_GROUP || tag == ACL_USER)
            *mode &= ~denied;
    }
    free(list);
    return size >= 0;
}

bool rmc_acl_take_over(int from, int to, mode_t *allowed)
{
    struct stat status;

    if (fstat(from, &status) != 0 || !rmc_acl_narrow_mode(from, &status.st_mode))
        return false;
    bool has_group =
        fchown(to, status.st_uid, status.st_gid) == 0 || fchown(to, (uid_t)-1, status.st_gid) == 0;
    /* Another group gets no more than everyone had. */
    *allowed =
        has_group ? status.st_mode : status.st_mode & (~(mode_t)S_IRWXG | status.st_mode << 3);
    return true;
}

static bool remove_list(int fd, const char *name)
{
    return fgetxattr(fd, name, NULL, 0) < 0 ? means_no_list(errno) : fremovexattr(fd, name) == 0;
}

bool rmc_acl_remove(int fd)
{
    return remove_list(fd, ACCESS_LIST) && remove_list(fd, DEFAULT_LIST);
}

static bool copy_list(int from, int to, const char *name)
{
    list_t *list;
    ssize_t size = read_list(from, name, &list);
    bool copied = size == 0 || (size > 0 && fsetxattr(to, name, list, (size_t)size, 0) == 0);

    free(list);
    return copied;
}

bool rmc_acl_copy(int from, int to)
{
    return copy_list(from, to, ACCESS_LIST) && copy_list(from, to, DEFAULT_LIST);
}
