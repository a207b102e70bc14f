/* POSIX access control lists. They are not sent, so they must neither be lost in a way that lets
 * more users in, nor be inherited. Each function sets errno when it fails. */
#ifndef RMC_SERVICES_FILES_ACL_H
#define RMC_SERVICES_FILES_ACL_H

#include <stdbool.h>
#include <sys/types.h>

/* Narrows the file's `*mode` until it gives nobody more than the file's list does. */
bool rmc_acl_narrow_mode(int fd, mode_t *mode);

/* Gives `to` the owner and the group of `from`, as far as this process may. `*allowed` gets the
 * most permissions with which `to` then lets nobody in whom `from` keeps out. */
bool rmc_acl_take_over(int from, int to, mode_t *allowed);

/* Removes the lists that a new file or directory has inherited. */
bool rmc_acl_remove(int fd);

bool rmc_acl_copy(int from, int to);

#endif
