/* POSIX access control lists. They are not sent, so they must neither be lost in a way that lets
 * more users in, nor be inherited. Each function sets errno when it fails. */
#ifndef RMC_SERVICES_FILES_ACL_H
#define RMC_SERVICES_FILES_ACL_H

#include <stdbool.h>
#include <sys/types.h>

/* Narrows the file's `*mode` until it gives nobody more than the file's list does. */
bool rmc_acl_narrow_mode(int fd, mode_t *mode);

/* Removes the lists that a new file or directory has inherited. */
bool rmc_acl_remove(int fd);

bool rmc_acl_copy(int from, int to);

#endif
