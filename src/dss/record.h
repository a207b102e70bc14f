/* A record is a value with fields: a process name, a key/value or a user type. It is written as
 * tag 27 on a list of the type's name and then the fields. */
#ifndef RMC_DSS_RECORD_H
#define RMC_DSS_RECORD_H

#include "dss/type.h"

int rmc_record_write(const rmc_registry_t *registry, rmc_buffer_t *out, const rmc_type_info_t *info,
                     const void *value);
int rmc_record_read(const rmc_registry_t *registry, rmc_buffer_t *in, const rmc_type_info_t *info,
                    void *value);

/* Steps over a record, and gives a view of its list: the type's name, and then the fields.
 * RMC_ETYPE: the item is not a record. */
int rmc_record_open(rmc_buffer_t *in, rmc_buffer_t *fields);

#endif
