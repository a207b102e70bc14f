/* File broadcast: a file or a directory goes once to every node that accepts, and appears
 * there whole or not at all. Memory grows with the number of files, and not with their sizes.
 * The calls follow the rules in services.h. Files are read and written where callbacks run. */
#ifndef RMCAST_FILES_H
#define RMCAST_FILES_H

#include <rmcast/services.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most directories that may enclose a file, the one that is sent included. */
#define RMC_FILE_DEPTH_MAX 128

/* The most files, directories and links in one transfer. */
#define RMC_FILE_ENTRIES_MAX 16777215U

/* The most transfers that an acceptor takes at once. It refuses others with RMC_ELIMIT. */
#define RMC_FILE_TRANSFERS_MAX 64

/* Valid during the callback. The strings come from the sender: escape them for a terminal. */
typedef struct rmc_file_transfer {
    rmc_name_t sender;
    const char *name;     /* of the file or directory in the receiver's directory */
    uint64_t bytes;       /* so far, with holes and with the files that need not be sent */
    uint64_t total_bytes; /* 0 while a descriptor is being read */
    int status;           /* once it has ended */
    const char *cause;    /* of a failure, such as "data/x: No space left on device"; else "" */
    uint64_t sent_bytes;  /* of `bytes`, those that went through the channel */
} rmc_file_transfer_t;

typedef void (*rmc_file_transfer_fn)(const rmc_file_transfer_t *transfer, void *arg);

/* Start from RMC_FILE_SEND_OPTS_INIT. */
typedef struct rmc_file_send_opts {
    uint32_t struct_size;
    const char *topic;  /* senders reach the acceptors of the same one; NULL: "default" */
    const char *name;   /* in the receivers' directories; NULL: the last part of the path */
    uint32_t receivers; /* wait for this many to accept; the result covers all that are there */
    rmc_file_transfer_fn on_progress; /* ten times a second at most, and after the last byte */
    void *arg;

    /* Wait for these ranks too. One that has left or failed has the answer RMC_EPEER. */
    const uint32_t *ranks;
    size_t rank_count;
    /* Shell patterns for what to leave out of a directory, ending with NULL. One matches the last
     * parts of a path, or with a leading "/" all that follows the directory's name. With a trailing
     * "/" it matches only directories. */
    const char *const *exclude;
    uint64_t bytes_per_second; /* 0: no limit */
    int fd; /* if the path is NULL, what this gives until its end is sent as the file `name` */
    rmc_error_t *error; /* if set, a refused call explains itself here and not in the log */
} rmc_file_send_opts_t;

#define RMC_FILE_SEND_OPTS_INIT                                                                    \
    {                                                                                              \
        sizeof(rmc_file_send_opts_t), NULL, NULL, 0, NULL, NULL, NULL, 0, NULL, 0, -1, NULL        \
    }

/* A link in `path` is followed. Those in a directory are sent as links.
 * The result has an answer for each receiver, in order of rank. A failed one's data is the cause in
 * the receiver's words, if it gave one. `opts` may be NULL.
 *   RMC_EPARTIAL      some receiver does not have all of it
 *   RMC_ENORECEIVERS  nobody accepts, and `receivers` is 0
 *   RMC_ETIMEDOUT     too few receivers came, or the transfer did not end
 *   RMC_ENOENT, RMC_ESYSTEM, RMC_EINVAL, RMC_ELIMIT
 *                     the source cannot be read or sent, and the result's text says why */
RMC_API int rmc_file_send(rmc_node_t *node, const char *path, const rmc_file_send_opts_t *opts,
                          rmc_result_t **result, int timeout_ms);
RMC_API int rmc_file_send_notify(rmc_node_t *node, const char *path,
                                 const rmc_file_send_opts_t *opts, rmc_result_fn done, void *arg,
                                 int timeout_ms);

/* Start from RMC_FILE_ACCEPT_OPTS_INIT. */
typedef struct rmc_file_accept_opts {
    uint32_t struct_size;
    const char *topic;
    bool replace; /* otherwise a file that exists and differs fails its transfer with RMC_EEXIST */
    rmc_file_transfer_fn on_progress;
    rmc_file_transfer_fn on_end; /* of each transfer, however it went */
    void *arg;
    rmc_error_t *error; /* as for sending */
} rmc_file_accept_opts_t;

#define RMC_FILE_ACCEPT_OPTS_INIT                                                                  \
    {                                                                                              \
        sizeof(rmc_file_accept_opts_t), NULL, false, NULL, NULL, NULL, NULL                        \
    }

/* The two INIT macros for other languages. `size` is sizeof *opts. */
RMC_API void rmc_file_send_opts_init(rmc_file_send_opts_t *opts, size_t size);
RMC_API void rmc_file_accept_opts_init(rmc_file_accept_opts_t *opts, size_t size);

typedef struct rmc_acceptor rmc_acceptor_t;

/* Receives into `directory` until rmc_file_accept_stop or the node's close, either of which frees
 * the acceptor. Never waits. `opts` and `out` may be NULL.
 *   RMC_EEXIST               the node accepts on this topic already
 *   RMC_ENOENT, RMC_ESYSTEM  the directory cannot be opened or written to, and errno says why */
RMC_API int rmc_file_accept(rmc_node_t *node, const char *directory,
                            const rmc_file_accept_opts_t *opts, rmc_acceptor_t **out);

/* Transfers under way fail with RMC_ECANCELED. No callback of the acceptor runs again. */
RMC_API int rmc_file_accept_stop(rmc_acceptor_t *acceptor);

#ifdef __cplusplus
}
#endif

#endif
