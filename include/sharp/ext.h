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
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <stddef.h>
#include <stdint.h>

#include "trace.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHARP_OPS_EP "sharp_ops_ep"

/*
 * A command for fi_control on a CQ: as fi_cq_read of one entry into `arg`, for a caller inside
 * another library's progress loop. It never yields, and returns -FI_EBUSY rather than wait for a
 * lock.
 */
#define SHARP_CQ_TRY_READ (-0x5a50001)

/*
 * A command for fi_control on a domain. `arg` is a string such as "mlx5_0:1,mlx5_1", and endpoints
 * that are enabled afterwards choose the ports of their verbs lane among those, or go without
 * that lane if there are none. It has no effect if FI_SHARP_VERBS_PORTS is set.
 */
#define SHARP_DOMAIN_LIMIT_PORTS (-0x5a50002)

/*
 * A command for fi_control on a domain. `arg` is a local IP address in digits, such as that of the
 * route to another member. Endpoints that are enabled afterwards put their liveness socket there,
 * if their own addresses are not IP and FI_SHARP_IFACE allows it.
 */
#define SHARP_DOMAIN_PREFER_ADDRESS (-0x5a50010)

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

/* One thing that an endpoint has chosen, or has found on its host. The text is for people. */
struct sharp_finding {
  const char* topic; /* Such as "interface" or "port". Several findings may have the same. */
  const char* value;
  const char* why; /* May be empty. */
};

/* The finding and its strings last only for the call. */
typedef void (*sharp_finding_callback)(const struct sharp_finding* finding, void* context);

/* The link between hosts that a group's plans assume. It is the same on all members. */
struct sharp_link {
  uint64_t bits_per_second;
  uint64_t latency_ns;
};

/*
 * What aggregators (FI_SHARP_AGGREGATORS) have done for an endpoint. Only the ranks that exchange
 * their hosts' operands with other hosts count anything, so add up the bytes and times of all
 * ranks.
 */
struct sharp_aggregation {
  uint64_t exchanged_bytes; /* Of operands, in the allreduces that could use aggregators. */
  uint64_t offloaded_bytes; /* Those of them that aggregators have reduced. No lane counts them. */
  uint64_t verbs_bytes;     /* Those of these that went by RDMA. */
  /* The cost model's time for those calls on the hosts alone, and as they were split. */
  uint64_t unaided_ns;
  uint64_t aided_ns;
  uint32_t listed; /* Aggregators. It is 0 under FI_SHARP_AGGREGATION=off. */
  uint32_t in_use; /* By the latest of those calls. */
};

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

/* The collectives that libfabric lacks. Each does what its namesake in MPI does. */
enum sharp_collective_op {
  SHARP_ALLGATHERV = 64,
  SHARP_GATHERV,
  SHARP_SCATTERV,
  SHARP_ALLTOALLV,       /* With FI_UINT8 and parts in bytes, it is MPI_Alltoallw too. */
  SHARP_REDUCE_SCATTERV, /* MPI_Reduce_scatter. */
  SHARP_SCAN,
  SHARP_EXSCAN /* Rank 0's result is left as it is. */
};

/* The operations that libfabric lacks. */
enum sharp_reduce_op {
  /* An element is a C structure of a value and an index. Of equal values, the lower index wins. */
  SHARP_MINLOC = 64,
  SHARP_MAXLOC,
  SHARP_USER_OP
};

/* Where each rank's part lies in a buffer. Both arrays go by rank, and count elements. */
struct sharp_parts {
  const size_t* counts;
  const ptrdiff_t* displacements; /* Null if the parts follow each other without gaps. */
};

struct sharp_user_op {
  /*
   * Computes inout[i] = in[i] op inout[i]. Both arrays are aligned for max_align_t, and `in` is a
   * copy. It runs in whichever thread is making progress, and must not call libfabric.
   */
  void (*combine)(const void* in, void* inout, size_t count, void* context);
  void* context;
  size_t element_size; /* Up to 256 KiB. Beyond, all members alike may get -FI_EMSGSIZE. */
  int is_commutative;  /* If not, the operands are combined in the order of their ranks. */
};

/*
 * Any collective with any operation. Fields that it does not use are ignored.
 *
 *   Collective             buf holds               result holds
 *   SHARP_ALLGATHERV       this rank's part        `receive`
 *   SHARP_GATHERV          `count` elements        `receive`, on the root
 *   SHARP_SCATTERV         `send`, on the root     `count` elements
 *   SHARP_ALLTOALLV        `send`                  `receive`
 *   SHARP_REDUCE_SCATTERV  all `receive.counts`    this rank's part
 *
 * In place, buf and result are both the larger buffer. An alltoallv then sends from `receive`, and
 * a reduce_scatterv leaves its result at the start. Out of place, these five may have buffers that
 * interleave, or even the same address, as long as no parts overlap. A buffer of no elements may be
 * null.
 */
struct sharp_collective {
  size_t size; /* sizeof(struct sharp_collective) */
  fi_addr_t coll_addr;
  int coll; /* An fi_collective_op or a sharp_collective_op. */
  int op;   /* An fi_op or a sharp_reduce_op. */
  enum fi_datatype datatype;
  enum fi_datatype
      index_datatype; /* FI_INT32, or for a float or a double the same as `datatype`. */
  size_t root;        /* Its rank in the group. */
  size_t count;
  struct sharp_parts send;
  struct sharp_parts receive;
  struct sharp_user_op user_op;
};

#define SHARP_PENDING 1

/* A collective whose arguments have been checked, and whose kernel and plan have been chosen. */
struct sharp_prepared;

/* Flags of prepare. With the first, buf and result will share memory, as a broadcast's do. */
#define SHARP_IN_PLACE (UINT64_C(1) << 0)
/* With this, post returns as soon as it would have to wait. */
#define SHARP_NO_WAIT (UINT64_C(1) << 1)

/* A flag of diagnose. */
#define SHARP_TIME_OUT (UINT64_C(1) << 0)

/* Later releases add calls at the end only, so test for them with FI_CHECK_OP. */
struct sharp_ops_ep {
  size_t size;

  /*
   * `coll` is an fi_collective_op or a sharp_collective_op. `bytes` is the size of `count` elements
   * or of all parts, taken to be floating point, and 0 for a barrier.
   */
  int (*choice)(struct fid_ep* ep, fi_addr_t coll_addr, int coll, size_t bytes,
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
  const char* (*algorithm)(int coll, size_t index);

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

  /* As prepare, for any collective and operation. It keeps copies of the arrays. */
  int (*prepare_collective)(struct fid_ep* ep, const struct sharp_collective* collective,
                            uint64_t flags, struct sharp_prepared** prepared);

  /*
   * Makes a group of some members of `parent`, with no communication and no event. `ranks` lists
   * them in their new order, by their ranks in the parent; null and 0 give all of them. The
   * members, and no others, each call it at any time with the same list and key. They must never
   * use that list and key on this parent again. The group does not depend on its parent, and
   * fi_close closes it.
   */
  int (*subgroup)(struct fid_ep* ep, fi_addr_t parent, const size_t* ranks, size_t count,
                  uint64_t key, struct fid_mc** mc);

  /*
   * For an MPI library or interposer that adds its own calls to the trace. trace_mpi starts the
   * header's last_beat, or returns -FI_ENODATA if there is no trace file. `name` must stay at its
   * address, and `peers` is the text of that field, or empty. Each record is ended once.
   */
  int (*trace_mpi)(struct fid_ep* ep);
  int (*begin_mpi)(struct fid_ep* ep, const char* name, const char* peers,
                   const struct sharp_trace_mpi* call, struct sharp_trace_record** record);
  int (*end_mpi)(struct fid_ep* ep, struct sharp_trace_record* record, int has_failed);

  /*
   * Gives the ranks that the group's members have in a job of `job_size` processes. From then on,
   * this endpoint uses them in the errors, warnings and trace of this group and its subgroups.
   */
  int (*number_members)(struct fid_ep* ep, fi_addr_t coll_addr, const size_t* job_ranks,
                        size_t job_size);

  /*
   * Returns 1 if no collective of the group is in flight here, and another member has sent a
   * message of the next one or has failed it; otherwise 0. Each sender in a SHARP_GATHERV sends one
   * without waiting for the root to call it. Between hosts, the CQ must be polled too.
   */
  int (*probe)(struct fid_ep* ep, fi_addr_t coll_addr);

  /*
   * Writes a sentence that says whom the group's oldest unfinished collective is waiting for, or
   * returns -FI_ENOENT if there is none. With SHARP_TIME_OUT, that collective then fails on all
   * members with FI_ETIMEDOUT, as after FI_SHARP_TIMEOUT.
   */
  int (*diagnose)(struct fid_ep* ep, fi_addr_t coll_addr, uint64_t flags, char* text, size_t size);

  /*
   * Calls `callback` for each thing that the endpoint has chosen on this host, as `sharp-bench
   * doctor` prints them. It may start what the endpoint would otherwise put off until its first
   * use, such as the memory monitor of its registration cache.
   */
  int (*describe)(struct fid_ep* ep, sharp_finding_callback callback, void* context);

  /* A group on one host has the figures of its local lane. */
  int (*link)(struct fid_ep* ep, fi_addr_t coll_addr, struct sharp_link* link);

  /* As choice: the time that the cost model expects the slowest member to take, unaided by
   * aggregators. */
  int (*estimate)(struct fid_ep* ep, fi_addr_t coll_addr, int coll, size_t bytes, uint64_t* ns);

  int (*aggregation)(struct fid_ep* ep, struct sharp_aggregation* aggregation);
};

#ifdef __cplusplus
}
#endif

#endif
