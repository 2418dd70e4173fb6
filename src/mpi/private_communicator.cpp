#include "mpi/private_communicator.hpp"

namespace sharp::mpi {
namespace {

// For the functions of MPI 4, which the library may have although these headers do not.
template <class... Arguments>
int call_mpi(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(find_function(name));
  return function != nullptr ? function(arguments...) : MPI_ERR_OTHER;
}

}  // namespace

std::unique_ptr<PrivateCommunicator> PrivateCommunicator::make(MPI_Comm comm) {
  const Library& mpi = library();
  std::unique_ptr<PrivateCommunicator> made(new PrivateCommunicator);
  MPI_Group members{};
  check(mpi.Comm_group(comm, &members));
  if (comm == mpi.world) {
    check(mpi.Comm_create(comm, members, &made->comm_));
  } else {
    made->make_in_own_session(members);
  }
  check(mpi.Group_free(&members));
  if (made->comm_ == MPI_Comm{}) return nullptr;
  check(mpi.Comm_set_errhandler(made->comm_, MPI_ERRORS_RETURN));
  return made;
}

// A communicator that came from one of the program's sessions would end with that session.
void PrivateCommunicator::make_in_own_session(MPI_Group members) {
  const Library& mpi = library();
  MPI_Errhandler returns = MPI_ERRORS_RETURN;
  MPI_Group job{};
  if (call_mpi("PMPI_Session_init", mpi.no_info, returns, &session_) != MPI_SUCCESS) {
    session_ = {};
    return;
  }
  check(call_mpi("PMPI_Group_from_session_pset", session_, "mpi://WORLD", &job));
  int likeness = MPI_UNEQUAL;
  check(mpi.Group_compare(job, members, &likeness));
  if (likeness != MPI_UNEQUAL) {
    check(call_mpi("PMPI_Comm_create_from_group", job, "sharp/transport", mpi.no_info, returns,
                   &comm_));
  }
  check(mpi.Group_free(&job));
}

// While any session is open, MPICH's MPI_Finalize does nothing, and so would not end this one. Its
// communicators stay valid until MPI ends.
void PrivateCommunicator::note_world() {
#ifndef OPEN_MPI
  if (has_own_session()) check(call_mpi("PMPI_Session_finalize", &session_));
  session_ = {};
#endif
}

PrivateCommunicator::~PrivateCommunicator() {
  if (comm_ != MPI_Comm{}) library().Comm_free(&comm_);
  if (has_own_session()) call_mpi("PMPI_Session_finalize", &session_);
}

}  // namespace sharp::mpi
