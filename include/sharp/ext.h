/*
 * Extensions of the sharp provider.
 *
 *     struct sharp_ops_ep *ops;
 *     int ret = fi_open_ops(&ep->fid, SHARP_OPS_EP, 0, (void **)&ops, NULL);
 *
 * But for subscribing, the endpoint must have FI_COLLECTIVE and be enabled. The calls return 0 or a
 * negative FI_ code, and follow the domain's threading model. Strings last as long as the provider
 * is loaded.
 */
#ifndef SHARP_EXT_H
#define SHARP_EXT_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <stddef.h>
#include <stdint.h>

#include "trace.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHARP_OPS_EP "sharp_ops_ep"

/* How a group runs a collective. A group that needs one lane only has it in both fields. */
struct sharp_choice {
  const char* algorithm;   /* As FI_SHARP_ALGO names it. */
  const char* local_lane;  /* Between ranks of one host. */
  const char* remote_lane; /* Between hosts. */
};

/* What one lane of an endpoint has carried for collectives: payload only, and no set-up. */
struct sharp_traffic {
  uint64_t sends;
  uint64_t sent_bytes;
  uint64_t receives;
  uint64_t received_bytes;
};

/* The counters are those of the verbs lane, and zero for the others. */
struct sharp_lane_state {
  const char* why_off; /* Null if the lane is on. It lasts as long as the endpoint. */
  uint64_t connections;
  uint64_t evictions;
  uint64_t failures;
  uint64_t registrations;
  uint64_t copied_bytes; /* Payload that the processor has copied, but for the shortest messages. */
};

/*
 * Sees a record when it begins, with the status SHARP_UCS_INPROGRESS, and again when it ends.
 * `text` is the record's, or empty. Both last only for the call, which runs on the data path, in
 * whichever thread is making progress, and must not call into libfabric.
 */
typedef void (*sharp_trace_callback)(const struct sharp_trace_record* record, const char* text,
                                     void* context);

/* Any of the nine collectives. The fields are the arguments of fi_allreduce and its kin. */
struct sharp_call {
  fi_addr_t coll_addr;
  enum fi_collective_op coll;
  enum fi_datatype datatype;
  enum fi_op op;
  fi_addr_t root_addr;
  const void* buf;
  void* result; /* A broadcast has its buffer in both. */
  size_t count;
  void* context;
};

#define SHARP_PENDING 1

/* A collective whose arguments have been checked, and whose kernel and plan have been chosen. */
struct sharp_prepared;

/* Flags of prepare. With the first, buf and result will share memory, as a broadcast's do. */
#define SHARP_IN_PLACE (UINT64_C(1) << 0)
/* With this, post returns as soon as it would have to wait. */
#define SHARP_NO_WAIT (UINT64_C(1) << 1)

/* Later releases add calls at the end only, so test for them with FI_CHECK_OP. */
struct sharp_ops_ep {
  size_t size;

  /* `bytes` is the size of `count` elements, taken to be floating point, and 0 for a barrier. */
  int (*choice)(struct fid_ep* ep, fi_addr_t coll_addr, enum fi_collective_op coll, size_t bytes,
                struct sharp_choice* choice);

  /* `lane` is "self" or a name that FI_SHARP_LANES takes. */
  int (*traffic)(struct fid_ep* ep, const char* lane, struct sharp_traffic* traffic);
  int (*lane_state)(struct fid_ep* ep, const char* lane, struct sharp_lane_state* state);

  /*
   * An endpoint may have any number of subscribers, with or without FI_SHARP_TRACE. One that comes
   * before fi_enable misses nothing. It is called until it unsubscribes, or fi_close returns.
   */
  int (*subscribe)(struct fid_ep* ep, sharp_trace_callback callback, void* context);
  int (*unsubscribe)(struct fid_ep* ep, sharp_trace_callback callback, void* context);

  /* How many rounds of messages the group's join took. */
  int (*join_rounds)(struct fid_ep* ep, fi_addr_t coll_addr, size_t* rounds);

  /*
   * For a caller that is about to wait for the collective. It may itself wait a little,
   * and returns 0 if that was enough: there is then no completion. With SHARP_PENDING there is one,
   * as for a call flagged FI_COMPLETION.
   */
  int (*run)(struct fid_ep* ep, const struct sharp_call* call);

  /*
   * Zeroed memory, aligned to a page, that the ranks of this host can map, so that collectives on
   * it make no staging copy. Any of a group's ranks may use it. What has not been freed when the
   * endpoint closes stays until the process ends. -FI_EOPNOTSUPP if the shm lane is off.
   */
  int (*alloc)(struct fid_ep* ep, size_t size, void** buf);
  int (*free)(struct fid_ep* ep, void* buf);

  /* The names that FI_SHARP_ALGO takes for a collective, from index 0 on. Null after the last. */
  const char* (*algorithm)(enum fi_collective_op coll, size_t index);

  /* The same as alloc, except that the memory may still hold what a freed buffer held. */
  int (*alloc_uninitialized)(struct fid_ep* ep, size_t size, void** buf);

  /*
   * Prepares a collective to be posted any number of times. It ignores the call's buf, result and
   * context, and takes no communication, so other members may call the collective in any other way.
   */
  int (*prepare)(struct fid_ep* ep, const struct sharp_call* call, uint64_t flags,
                 struct sharp_prepared** prepared);
  /*
   * As run. Several posts of one prepared collective may be in flight. It returns -FI_EADDRINUSE,
   * and starts nothing, if the buffers overlap without SHARP_IN_PLACE, or are not in place with it.
   */
  int (*post)(struct fid_ep* ep, const struct sharp_prepared* prepared, const void* buf,
              void* result, void* context);
  /*
   * It may come while posts are in flight, or after the group has closed. Closing the endpoint
   * releases all.
   */
  int (*release)(struct fid_ep* ep, struct sharp_prepared* prepared);
};

#ifdef __cplusplus
}
#endif

#endif
