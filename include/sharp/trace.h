/*
 * The records that sharp keeps of what it does, in trace files and for subscribers (ext.h).
 *
 * A file is a sharp_trace_header and then an array of sharp_trace_record, in the writer's byte
 * order. Within one version, a later release may lengthen either, add record types, and add values
 * to the enumerations. Take the sizes from the header, and pass over what you do not know.
 */
#ifndef SHARP_TRACE_H
#define SHARP_TRACE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHARP_TRACE_MAGIC "SHARPTRC"
#define SHARP_TRACE_VERSION 1
#define SHARP_TRACE_SUFFIX ".trace"

#define SHARP_TRACE_NO_RANK UINT32_MAX
#define SHARP_TRACE_NO_TAG (-1)
#define SHARP_TRACE_BEAT_MS 50

/*
 * Times are nanoseconds of the writer's CLOCK_MONOTONIC. The writer holds a POSIX write lock on the
 * file for as long as it lives.
 */
struct sharp_trace_header {
  char magic[8];
  uint32_t version;
  uint32_t header_size;
  uint32_t record_size;
  uint32_t pid;
  uint32_t launcher_rank; /* From the launcher or the application, or SHARP_TRACE_NO_RANK. */
  uint32_t launcher_size;
  uint64_t job;          /* Digest of the launcher's name for the job, or 0. */
  uint64_t clock;        /* Equal in processes that read the same clock. */
  uint64_t started;      /* When the file was made, */
  uint64_t started_wall; /* and the same moment in nanoseconds since 1970. */
  char host[64];
  char program[64];

  /* These change as the process runs. */
  uint64_t records;   /* The length of the array. */
  uint64_t oldest;    /* Where in it the oldest records are, once it has gone round. */
  uint64_t dropped;   /* Records that were overwritten, or that found no room. */
  uint64_t last_poll; /* When the process was last seen making progress. */
  uint64_t exited;    /* When it called exit(), or 0. */
  /*
   * While a process records MPI's calls, a thread of its own writes the time here, once in
   * SHARP_TRACE_BEAT_MS. In any other process it is 0.
   */
  uint64_t last_beat;
  uint64_t reserved[2];
};

enum sharp_trace_type {
  SHARP_TRACE_EMPTY,
  SHARP_TRACE_TEXT,
  SHARP_TRACE_ENDPOINT,
  SHARP_TRACE_INTERFACE,
  SHARP_TRACE_CONNECTION,
  SHARP_TRACE_REGISTRATION,
  SHARP_TRACE_JOIN,
  SHARP_TRACE_GROUP,
  SHARP_TRACE_CLOCK,
  SHARP_TRACE_COLLECTIVE,
  SHARP_TRACE_TRANSFER,
  SHARP_TRACE_POINT_TO_POINT,
  SHARP_TRACE_MPI,
  SHARP_TRACE_AGGREGATOR, /* A thread of sharp-aggregator. Its text is the address listened on. */
  SHARP_TRACE_SESSION,
  SHARP_TRACE_FRAGMENT
};

/* The values of UCX's ucs_status_t. */
enum sharp_trace_status {
  SHARP_UCS_OK = 0,
  SHARP_UCS_INPROGRESS = 1,
  SHARP_UCS_ERR_NO_MESSAGE = -1,
  SHARP_UCS_ERR_NO_RESOURCE = -2,
  SHARP_UCS_ERR_IO_ERROR = -3,
  SHARP_UCS_ERR_NO_MEMORY = -4,
  SHARP_UCS_ERR_INVALID_PARAM = -5,
  SHARP_UCS_ERR_UNREACHABLE = -6,
  SHARP_UCS_ERR_MESSAGE_TRUNCATED = -9,
  SHARP_UCS_ERR_CANCELED = -16,
  SHARP_UCS_ERR_TIMED_OUT = -20,
  SHARP_UCS_ERR_EXCEEDS_LIMIT = -21,
  SHARP_UCS_ERR_UNSUPPORTED = -22,
  SHARP_UCS_ERR_REJECTED = -23 /* The members of a group disagree. */
};

enum sharp_trace_lane {
  SHARP_LANE_SELF,
  SHARP_LANE_SHM,
  SHARP_LANE_VERBS,
  SHARP_LANE_UCX,
  SHARP_LANE_PEER
};

enum sharp_trace_tier {
  SHARP_TIER_SHORT, /* Beside the header. */
  SHARP_TIER_BCOPY, /* Through a buffer of the lane's. */
  SHARP_TIER_ZCOPY  /* From or to the caller's own. */
};

enum sharp_trace_kind {
  SHARP_KIND_ACTIVE_MESSAGE,
  SHARP_KIND_PUT,
  SHARP_KIND_GET,
  SHARP_KIND_TAGGED,
  SHARP_KIND_ATOMIC
};

enum sharp_trace_direction { SHARP_DIRECTION_SEND, SHARP_DIRECTION_RECEIVE };

enum sharp_trace_ending { SHARP_ENDING_CLOSED, SHARP_ENDING_EVICTED, SHARP_ENDING_FAILED };

enum sharp_trace_mpi_kind {
  SHARP_MPI_POINT_TO_POINT, /* With probes, and waits for anything but collectives. */
  SHARP_MPI_COLLECTIVE,     /* Or a wait for collectives alone, whoever runs them. */
  SHARP_MPI_OTHER
};

enum sharp_trace_mpi_flag {
  SHARP_MPI_SENDS = 1 << 0,
  SHARP_MPI_RECEIVES = 1 << 1,
  SHARP_MPI_ANY_SOURCE = 1 << 2,    /* The peers include all that could send. */
  SHARP_MPI_UNKNOWN_PEERS = 1 << 3, /* There may be more than the record names. */
  SHARP_MPI_POSTED_SENDS = 1 << 4,  /* The process has requests of sends. */
  SHARP_MPI_POSTED_RECEIVES = 1 << 5,
  SHARP_MPI_THREADS = 1 << 6 /* Its other threads may be calling MPI too. */
};

/* Part of the text that the record's own `text` numbers. It is not terminated. */
struct sharp_trace_text {
  uint16_t offset;
  uint16_t length; /* Of the whole text. */
  char part[52];
};

/* Its text is the inner provider and the address. */
struct sharp_trace_endpoint {
  uint64_t name; /* Digest of the fabric name, by which other records name it as a peer. */
  uint64_t caps;
};

/* One lane of an endpoint. Its text is the devices, or with an error why the lane is off. */
struct sharp_trace_interface {
  uint64_t eager_limit;
  uint64_t max_transfer;
  uint8_t lane;
};

/* It begins with the set-up. If it fails, its text says why. */
struct sharp_trace_connection {
  uint64_t peer; /* An endpoint's name. */
  uint64_t made; /* When the set-up ended, or 0. */
  uint8_t lane;
  uint8_t ending;
};

/* The lane is verbs for memory that a device has been given, and peer for fi_mr_reg. */
struct sharp_trace_registration {
  uint64_t address;
  uint64_t bytes;
  uint64_t key;
  uint8_t lane;
  uint8_t remote_access;
};

/*
 * A join, whose text says why if it fails; or a group, from its join until it is closed. A group's
 * text, if it has one, lists the members' ranks in the job, as in "4,0,2".
 */
struct sharp_trace_group {
  uint64_t group;   /* The same on all members. 0 until the join has succeeded. */
  uint64_t members; /* Digest of their names and the key. */
  uint32_t rank;
  uint32_t size;
  uint32_t awaited; /* The rank that a join was last seen waiting for. */
  uint8_t local_lane;
  uint8_t remote_lane;
};

/*
 * The least that a message from the peer seemed to take during a join: this clock when it arrived,
 * less the peer's when it left. Half the difference from the peer's own record is the offset
 * between the clocks, and half the sum bounds the error.
 */
struct sharp_trace_clock {
  uint64_t peer;
  int64_t least_delay;
};

/* One call, from posting to completion. Its text is the algorithm. */
struct sharp_trace_collective {
  uint64_t group;
  uint64_t sequence; /* Within the group, from 0. */
  uint64_t count;
  uint64_t bytes; /* In `count` elements. */
  uint32_t rank;
  uint32_t size;
  uint32_t root;    /* Or SHARP_TRACE_NO_RANK. */
  uint32_t awaited; /* The rank that it was last seen waiting for, or SHARP_TRACE_NO_RANK. */
  /* A text with a line for each of the caller's frames: OFFSET BUILD_ID PATH, the first two in
   * hexadecimal. */
  uint16_t stack;
  uint8_t collective; /* enum fi_collective_op */
  uint8_t datatype;   /* enum fi_datatype */
  uint8_t op;         /* enum fi_op, for the collectives that reduce. */
  uint8_t no_wait;    /* It was posted with SHARP_NO_WAIT, so the caller went on meanwhile. */
};

/* One end of a message of a collective. Its text is the algorithm. */
struct sharp_trace_transfer {
  uint64_t group;
  uint64_t sequence;
  uint64_t remote_address; /* Of a put: where in the receiver. */
  uint64_t key;            /* The remote key of a put, or the tag of a long tagged message. */
  uint32_t bytes;
  uint32_t message; /* The same at both ends. */
  uint32_t rank;
  uint32_t peer;
  uint8_t collective;
  uint8_t lane;
  uint8_t tier;
  uint8_t kind;
  uint8_t direction;
};

/* An operation of the application's, which the inner provider has carried. */
struct sharp_trace_point_to_point {
  uint64_t peer; /* An endpoint's name, or 0 for a receive from anybody that has not said who. */
  uint64_t fabric_address;
  uint64_t remote_address;
  uint64_t key;   /* The remote key, or the tag. */
  uint64_t bytes; /* Until a receive has ended, the size of its buffer. */
  uint8_t tier;
  uint8_t kind;
  uint8_t direction;
  uint8_t unwatched; /* It gives no completion, so the record ends where it begins. */
};

/*
 * A call that the host's MPI ran. Its text is the call's name. Ranks are those of MPI_COMM_WORLD.
 * The peers of a collective are its members, and those of a wait are those of its requests.
 */
struct sharp_trace_mpi {
  /* Of a collective, from 1, among those that MPI ran for the same members. Otherwise 0. */
  uint64_t sequence;
  uint64_t bytes;    /* In the sends that it waits for. */
  uint64_t capacity; /* Bytes in the buffers of the receives that it waits for. */
  uint32_t peer;     /* Or SHARP_TRACE_NO_RANK, if there is not just one. */
  int32_t tag;       /* Or SHARP_TRACE_NO_TAG. */
  /* A text that lists the peers otherwise, ascending. In "0,4-6,8-16/4", 4 is a stride. */
  uint16_t peers;
  uint16_t stack; /* As for a collective. */
  uint8_t kind;
  uint8_t flags;
};

/*
 * In an aggregator's file: one host's part in a session, which is one rank from each host of a
 * group. Its text says why it ended, or why it was refused.
 */
struct sharp_trace_session {
  uint64_t group;
  uint64_t session; /* The same for all its hosts. 0 if it was refused. */
  uint32_t rank;    /* In the group. */
  uint32_t size;    /* Of the group. */
  uint32_t host;
  uint32_t hosts;
  uint32_t fragment_size;
  uint32_t window;
  uint16_t host_name; /* A text. */
  uint8_t by_verbs;
};

/*
 * One end of an operand that goes to an aggregator, or of the result that comes back. A rank sends
 * the first and receives the second, and its text is the aggregator's address. An aggregator does
 * the opposite, and its receives of one fragment all begin when the first host's has arrived.
 */
struct sharp_trace_fragment {
  uint64_t group;
  uint64_t sequence; /* Of the collective. */
  uint64_t session;
  uint32_t bytes;
  uint32_t number; /* Within its session and flow. */
  uint32_t rank;   /* In the group. SHARP_TRACE_NO_RANK if the host has yet to enter the session. */
  uint32_t host;   /* In the session. SHARP_TRACE_NO_RANK in a rank's record. */
  uint8_t flow;
  uint8_t direction;
  uint8_t by_verbs; /* Otherwise it goes by TCP. */
};

/*
 * Something that begins and ends. While it lasts, its status is SHARP_UCS_INPROGRESS, its end is 0,
 * and it is never overwritten. It is then completed in place.
 */
struct sharp_trace_record {
  uint8_t type;
  int8_t status;
  uint16_t text;     /* Numbered from 1 within the endpoint. 0 for none. */
  uint32_t endpoint; /* Numbered from 1 within the process. A domain takes a number too. */
  uint64_t begin;
  uint64_t end;
  union {
    uint64_t words[7];
    struct sharp_trace_text text;
    struct sharp_trace_endpoint endpoint;
    struct sharp_trace_interface interface;
    struct sharp_trace_connection connection;
    struct sharp_trace_registration registration;
    struct sharp_trace_group group; /* For a join too. */
    struct sharp_trace_clock clock;
    struct sharp_trace_collective collective;
    struct sharp_trace_transfer transfer;
    struct sharp_trace_point_to_point point_to_point;
    struct sharp_trace_mpi mpi;
    struct sharp_trace_session session;
    struct sharp_trace_fragment fragment;
  } as;
};

static inline const char* sharp_trace_status_name(int status) {
  switch (status) {
    case SHARP_UCS_OK: return "UCS_OK";
    case SHARP_UCS_INPROGRESS: return "UCS_INPROGRESS";
    case SHARP_UCS_ERR_NO_MESSAGE: return "UCS_ERR_NO_MESSAGE";
    case SHARP_UCS_ERR_NO_RESOURCE: return "UCS_ERR_NO_RESOURCE";
    case SHARP_UCS_ERR_IO_ERROR: return "UCS_ERR_IO_ERROR";
    case SHARP_UCS_ERR_NO_MEMORY: return "UCS_ERR_NO_MEMORY";
    case SHARP_UCS_ERR_INVALID_PARAM: return "UCS_ERR_INVALID_PARAM";
    case SHARP_UCS_ERR_UNREACHABLE: return "UCS_ERR_UNREACHABLE";
    case SHARP_UCS_ERR_MESSAGE_TRUNCATED: return "UCS_ERR_MESSAGE_TRUNCATED";
    case SHARP_UCS_ERR_CANCELED: return "UCS_ERR_CANCELED";
    case SHARP_UCS_ERR_TIMED_OUT: return "UCS_ERR_TIMED_OUT";
    case SHARP_UCS_ERR_EXCEEDS_LIMIT: return "UCS_ERR_EXCEEDS_LIMIT";
    case SHARP_UCS_ERR_UNSUPPORTED: return "UCS_ERR_UNSUPPORTED";
    case SHARP_UCS_ERR_REJECTED: return "UCS_ERR_REJECTED";
    default: return "unknown";
  }
}

#ifdef __cplusplus
}
#endif

#endif
