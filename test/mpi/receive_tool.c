/* A PMPI tool that watches a point-to-point call. */

#include <mpi.h>
#include <stdio.h>

int MPI_Recv(void* buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
             MPI_Status* status) {
  printf("tool: receive with tag %d\n", tag);
  fflush(stdout);
  return PMPI_Recv(buffer, count, type, source, tag, comm, status);
}
