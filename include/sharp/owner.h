/*
 * sharp's collectives for an owner: a runtime that brings its own tagged messages, as MPI does.
 *
 * These calls are in libsharp-engine.so, which neither loads nor starts libfabric. The endpoint
 * takes all of sharp_ops_ep, the collective calls of <rdma/fi_collective.h>, fi_getname, fi_cancel
 * and fi_close. All of those are inline, so only libfabric's headers are needed. It has no AV, CQ
 * or EQ: the owner numbers its own peers, and is told of completions by a call.
 *
 * Joins, control messages and the peer lane travel on the owner's messages. The FI_SHARP_ settings
 * apply, except FI_SHARP_PEER_PROVIDER. Calls return 0 or a negative FI_ code.
 */
#ifndef SHARP_OWNER_H
#define SHARP_OWNER_H

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <stddef.h>
#include <stdint.h>

#include "ext.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Several threads may call the endpoint at once. It still makes one call to its owner at a time. */
#define SHARP_OWNER_THREADS (UINT64_C(1) << 0)
/* All members will have the same sharp_owner_host(), so no TCP port or RDMA device is opened. */
#define SHARP_OWNER_ONE_HOST (UINT64_C(1) << 1)

/* The poll is made inside the owner's own progress loop. It neither waits for a lock nor yields. */
#define SHARP_POLL_NESTED (UINT64_C(1) << 0)

/* The size of an endpoint's name, from fi_getname. */
#define SHARP_NAME_SIZE 96

/* A result of sharp_owner.send. */
#define SHARP_SENT 1

struct sharp_member {
  fi_addr_t address; /* The owner's number for it. Collectives take it as their root_addr. */
  uint8_t name[SHARP_NAME_SIZE];
};

struct sharp_transfer_end {
  void* transfer;
  size_t size; /* Of a message that has been received. */
  int err;     /* 0, or a positive code such as FI_ECANCELED or FI_EHOSTUNREACH. */
};

/*
 * What the owner supplies. No call may wait for another process, or call the endpoint other than by
 * a nested poll, which then does nothing.
 */
struct sharp_owner {
  size_t size;      /* sizeof(struct sharp_owner) */
  const char* name; /* For the trace. */
  uint64_t flags;
  void* context; /* The first argument of each call. */

  /*
   * These start a transfer of 1 MiB at most, or return -FI_EAGAIN to be asked again later. Messages
   * may be reordered. One with tag 0 may land in any receive with that tag that is from its sender
   * or from FI_ADDR_UNSPEC. Some of the latter are always posted, for messages that are not awaited
   * and are less urgent. Each other tag is used once by its receiver, for one message from one
   * member. If its receive is refused, the data comes in pieces with tag 0 instead. A send that
   * has already ended may return SHARP_SENT, and poll then does not report it.
   */
  int (*send)(void* context, fi_addr_t to, uint64_t tag, const void* buf, size_t size,
              void* transfer);
  int (*receive)(void* context, fi_addr_t from, uint64_t tag, void* buf, size_t size,
                 void* transfer);
  /* Tries to end a receive early. Its end is reported by poll in any case. */
  void (*cancel)(void* context, void* transfer);
  /*
   * Makes progress, and reports up to `room` transfers that have ended and whose buffers will not
   * be touched again. Returns how many. `flags` are those of sharp_owner_poll.
   */
  size_t (*poll)(void* context, uint64_t flags, struct sharp_transfer_end* ends, size_t room);
  /*
   * A member has died, or its host is cut off. The collectives that have transfers with it report
   * their errors once the owner has ended those transfers. It may be null.
   */
  void (*lose)(void* context, fi_addr_t member, int is_cut_off);

  /*
   * A join or a collective has ended, with 0 or a positive code. `reason` is null on success, and
   * lasts only for the call. It may come inside any call on the endpoint, even the one that has
   * started that operation, and must not call the endpoint even by a nested poll.
   */
  void (*complete)(void* context, void* operation_context, int err, const char* reason);
};

/* A number that is equal in the processes that count as being on one host, and never 0. */
uint64_t sharp_owner_host(void);

/*
 * Opens an enabled endpoint, which keeps a copy of `owner`. On failure it writes the reason to
 * `why`, unless `why_size` is 0. Before fi_close, and after a failure, the owner must drop all the
 * transfers that it has been given, and refuse further ones.
 */
int sharp_owner_open(const struct sharp_owner* owner, struct fid_ep** ep, char* why,
                     size_t why_size);

/*
 * As fi_join_collective, for these members in this order, and with an AV set's comm_key. Closing
 * the group before the join has ended cancels it, with no completion.
 */
int sharp_owner_join(struct fid_ep* ep, const struct sharp_member* members, size_t count,
                     const void* key, size_t key_size, struct fid_mc** mc, void* context);

/*
 * Makes progress. It polls the owner only now and then while all work is on shared memory. It
 * returns -FI_EBUSY, and does nothing, if it is nested and another call is using the endpoint.
 */
int sharp_owner_poll(struct fid_ep* ep, uint64_t flags);

#ifdef __cplusplus
}
#endif

#endif
