/* A PMPI tool, as a profiler is. At the end each rank prints what it has seen. */

#include <mpi.h>
#include <stdio.h>

static int inits, allreduces, frees;

int MPI_Init(int* argc, char*** argv) {
  ++inits;
  return PMPI_Init(argc, argv);
}

int MPI_Allreduce(const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
  ++allreduces;
  PMPI_Barrier(comm); /* As tools do to tell waiting from working. */
  return PMPI_Allreduce(send, receive, count, type, op, comm);
}

int MPI_Comm_free(MPI_Comm* comm) {
  ++frees;
  return PMPI_Comm_free(comm);
}

int MPI_Finalize(void) {
  printf("tool: %d init, %d allreduces, %d free\n", inits, allreduces, frees);
  fflush(stdout);
  return PMPI_Finalize();
}
