/*
 * Usage: network sums|late|sessions|sessions-and-world|endless COUNT [return]
 * It prints "right" or "wrong", and which of some libraries are loaded.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONG = 1 << 20, SHORT_CALLS = 100 };

static int wrong;

static void sum(MPI_Comm comm, int count) {
  static int values[LONG], sums[LONG];
  int ranks = 0;
  MPI_Comm_size(comm, &ranks);
  for (int i = 0; i < count; ++i) values[i] = i % 1000;
  const int code = MPI_Allreduce(values, sums, count, MPI_INT, MPI_SUM, comm);
  if (code != MPI_SUCCESS) {
    dprintf(1, "returned an error\n");
    _exit(0);
  }
  for (int i = 0; i < count; ++i) wrong |= sums[i] != i % 1000 * ranks;
}

static void sums(MPI_Comm comm) {
  for (int call = 0; call < SHORT_CALLS; ++call) sum(comm, 1);
  sum(comm, 8192);
  sum(comm, LONG);
}

/* The headers of Open MPI 4 lack sessions. */
#define CALL(name, ...) (wrong |= ((int (*)())dlsym(RTLD_DEFAULT, #name))(__VA_ARGS__))

static MPI_Comm begin_session(uintptr_t* session) {
  MPI_Group group;
  MPI_Comm comm;
  CALL(MPI_Session_init, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
  CALL(MPI_Group_from_session_pset, *session, "mpi://WORLD", &group);
  CALL(MPI_Comm_create_from_group, group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&group);
  return comm;
}

static void end_session(uintptr_t* session, MPI_Comm* comm) {
  MPI_Comm_free(comm);
  CALL(MPI_Session_finalize, session);
}

/* The session in which sharp has started ends first, and another session or the world goes on. */
static void sessions(int has_world) {
  uintptr_t first = 0, second = 0;
  MPI_Comm early = begin_session(&first), later = MPI_COMM_WORLD;
  sum(early, 1);
  if (has_world) {
    MPI_Init(NULL, NULL);
  } else {
    later = begin_session(&second);
  }
  end_session(&first, &early);
  sums(later);
  if (has_world) {
    MPI_Finalize();
  } else {
    end_session(&second, &later);
  }
}

static const char* if_loaded(const char* file) {
  return dlopen(file, RTLD_LAZY | RTLD_NOLOAD) != NULL ? file : "-";
}

static void with_world(int argc, char** argv) {
  int rank = 0;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (strcmp(argv[1], "endless") == 0) {
    if (argc > 3) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    sum(MPI_COMM_WORLD, atoi(argv[2]));
    dprintf(1, "rank %d is process %d\n", rank, getpid());
    for (;;) sum(MPI_COMM_WORLD, atoi(argv[2]));
  }
  if (strcmp(argv[1], "late") == 0 && rank == 1) sleep(6);
  sums(MPI_COMM_WORLD);
  dprintf(1, "loaded: %s %s %s\n", if_loaded("libfabric.so.1"), if_loaded("libucp.so.0"),
          if_loaded("libsharp-fi.so"));
  MPI_Finalize();
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  if (strncmp(argv[1], "sessions", strlen("sessions")) == 0) {
    sessions(strcmp(argv[1], "sessions") != 0);
  } else {
    with_world(argc, argv);
  }
  dprintf(1, wrong ? "wrong\n" : "right\n");
  return wrong;
}
