/* File broadcast: a file or a directory goes once to every node that accepts, in constant memory.
 * The calls follow the rules in services.h. Files are read and written where callbacks run. */
#ifndef RMCAST_FILES_H
#define RMCAST_FILES_H

#include <rmcast/services.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most directories that may enclose a file, the one that is sent included. */
#define RMC_FILE_DEPTH_MAX 128

/* The most transfers that an acceptor takes at once. It refuses others with RMC_ELIMIT. */
#define RMC_FILE_TRANSFERS_MAX 64

/* Valid during the callback. The strings come from the sender: escape them for a terminal. */
typedef struct rmc_file_transfer {
    rmc_name_t sender;
    const char *name; /* of the file or directory in the receiver's directory */
    uint64_t bytes;   /* so far */
    uint64_t total_bytes;
    int status;        /* once it has ended */
    const char *cause; /* of a failure, such as "data/x: No space left on device"; else "" */
} rmc_file_transfer_t;

typedef void (*rmc_file_transfer_fn)(const rmc_file_transfer_t *transfer, void *arg);

/* Start from RMC_FILE_SEND_OPTS_INIT. */
typedef struct rmc_file_send_opts {
    uint32_t version;
    const char *topic;  /* senders reach the acceptors of the same one; NULL: "default" */
    const char *name;   /* in the receivers' directories; NULL: the last part of the path */
    uint32_t receivers; /* wait for this many to accept; the result covers all that are there */
    rmc_file_transfer_fn on_progress; /* at the start, and then ten times a second at most */
    void *arg;
} rmc_file_send_opts_t;

#define RMC_FILE_SEND_OPTS_INIT                                                                    \
    {                                                                                              \
        1, NULL, NULL, 0, NULL, NULL                                                               \
    }

/* The result has an answer for each receiver, in order of rank. A failed one's data is the cause in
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
    uint32_t version;
    const char *topic;
    bool replace; /* otherwise a file that exists fails its transfer with RMC_EEXIST */
    rmc_file_transfer_fn on_progress;
    rmc_file_transfer_fn on_end; /* of each transfer, however it went */
    void *arg;
} rmc_file_accept_opts_t;

#define RMC_FILE_ACCEPT_OPTS_INIT                                                                  \
    {                                                                                              \
        1, NULL, false, NULL, NULL, NULL                                                           \
    }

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
