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

#ifdef OPEN_MPI /* Its Fortran bindings do not call the functions above. */
void pmpi_init_f08_(MPI_Fint*) __attribute__((weak));
void pmpi_allreduce_(void*, void*, void*, void*, void*, void*, MPI_Fint*) __attribute__((weak));

void mpi_init_f08_(MPI_Fint* error) {
  puts("tool: Fortran's init");
  pmpi_init_f08_(error);
}

void mpi_allreduce_(void* send, void* receive, void* count, void* type, void* op, void* comm,
                    MPI_Fint* error) {
  puts("tool: Fortran's allreduce");
  pmpi_allreduce_(send, receive, count, type, op, comm, error);
}
#endif

int MPI_Comm_free(MPI_Comm* comm) {
  ++frees;
  return PMPI_Comm_free(comm);
}

int MPI_Finalize(void) {
  printf("tool: %d init, %d allreduces, %d free\n", inits, allreduces, frees);
  fflush(stdout);
  return PMPI_Finalize();
}
