/*
 * libsharp-client.so: collectives and messages by rank, for bindings in other languages.
 *
 * It is made and installed together with those bindings, and has no promise of its own to stay the
 * same. Any thread may make any call at any time, until sharp_client_destroy. A thread of the
 * provider's makes progress between calls. The child of a fork passes null for its parent's client,
 * and its calls then fail.
 *
 * Groups and requests are positive numbers, which are never used twice. A call that fails returns a
 * negative FI_ code, and sharp_client_reason then says why.
 */
#ifndef SHARP_CLIENT_H
#define SHARP_CLIENT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHARP_CLIENT_NAME_SIZE 256
#define SHARP_CLIENT_ANY_SOURCE (-1)

struct sharp_client;

/* A sentence on this thread's latest failure or diagnosis. */
const char* sharp_client_reason(void);

/* What the launcher has told this process. The size is 0 without one, and `job` may be 0. */
void sharp_client_launch(uint32_t* rank, uint32_t* size, uint64_t* job);

/*
 * Opens an endpoint, and writes its name, of SHARP_CLIENT_NAME_SIZE at most. Returns that size.
 *
 * The rest may be null. `member` is the host of some member, and the route to it helps to choose
 * an interface. `variable` names another library's list of interfaces, which applies if
 * FI_SHARP_IFACE is not set.
 */
int64_t sharp_client_open(struct sharp_client** client, void* name, const char* member,
                          const char* variable);
/* Drops all work, and makes calls in other threads and all later ones fail. */
void sharp_client_close(struct sharp_client* client);
void sharp_client_destroy(struct sharp_client* client);

/*
 * Joins the `count` endpoints that have these names, and returns their group. Errors and traces
 * then call each by its entry in `job_ranks`.
 */
int64_t sharp_client_join(struct sharp_client* client, const void* const* names,
                          const size_t* name_sizes, const size_t* job_ranks, size_t count,
                          size_t job_size, double seconds);
/* As sharp_ops_ep.subgroup. The key is below 2^63. */
int64_t sharp_client_subgroup(struct sharp_client* client, int64_t parent, const size_t* ranks,
                              size_t count, uint64_t key);
/* 1 if all the group's data moves through shared memory, and otherwise 0. */
int64_t sharp_client_is_on_one_host(struct sharp_client* client, int64_t group);
/* Closes a group. Its unfinished requests fail. */
void sharp_client_leave(struct sharp_client* client, int64_t group);

/*
 * These three return 0 if the operation has finished, and otherwise a request. The buffers are in
 * use until that has ended.
 *
 * The arguments of a collective are those of struct sharp_collective, with parts that follow each
 * other. Its buffers may overlap only as for SHARP_IN_PLACE.
 */
int64_t sharp_client_collective(struct sharp_client* client, int64_t group, int coll, int datatype,
                                int op, size_t root, const void* buf, void* result, size_t count,
                                const size_t* send_counts, const size_t* receive_counts);
/* Messages with the same group, sender and tag match in order, and both ends give the same size. */
int64_t sharp_client_send(struct sharp_client* client, int64_t group, int64_t to, int64_t tag,
                          const void* buf, size_t size);
/* One from SHARP_CLIENT_ANY_SOURCE is always a request, and is matched only during a wait. */
int64_t sharp_client_receive(struct sharp_client* client, int64_t group, int64_t from, int64_t tag,
                             void* buf, size_t size);

/*
 * Returns -FI_EINPROGRESS if the request has not ended in that time. Otherwise it returns the
 * request's error, or the source of a receive, or 0. An unknown request gives -FI_ENOENT.
 */
int64_t sharp_client_wait(struct sharp_client* client, int64_t request, int milliseconds);
/* Forgets a request that has ended. */
void sharp_client_release(struct sharp_client* client, int64_t request);

/* Makes sharp_client_wait_watched return the request once, when it has ended or been released. */
int64_t sharp_client_watch(struct sharp_client* client, int64_t request);
int64_t sharp_client_wait_watched(struct sharp_client* client, int milliseconds);

/*
 * Makes sharp_client_reason say whom the request is waiting for. With `times_out` the request then
 * fails, as does its group on all members, or for a message its sender and tag.
 */
int64_t sharp_client_diagnose(struct sharp_client* client, int64_t request, int times_out);

#ifdef __cplusplus
}
#endif

#endif
