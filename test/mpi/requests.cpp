// Non-blocking and persistent collectives, which must behave as MPI's own requests do.

#include <algorithm>
#include <deque>
#include <thread>

#include "trial.hpp"

namespace sharp::test {
namespace {

constexpr std::array kRequestForms{Form::nonblocking, Form::persistent};
// No rank can finish so long a call unless the others advance it.
constexpr int kLongUnits = 50001;

MPI_Comm duplicate(MPI_Comm comm) {
  MPI_Comm copy{};
  MPI_Comm_dup(comm, &copy);
  return copy;
}

// Each of the collectives in turn.
Shape nth_shape(int turn) {
  return {.kind = static_cast<Kind>(turn % kKinds),
          .units = turn % 5 == 0 ? 3001 : 1 + turn % 3,
          .parts = nth(kAllParts, turn / 2),
          .root = turn,
          .seed = static_cast<unsigned>(turn),
          .is_scattered = true};
}

void send_token(int to) {
  MPI_Send(nullptr, 0, MPI_INT, to, 0, MPI_COMM_WORLD);
}

void receive_token(int from) {
  MPI_Recv(nullptr, 0, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// Each completes some of the requests, and returns which.
using Completion = std::vector<int> (*)(std::vector<MPI_Request>&);

std::vector<int> all_of(const std::vector<MPI_Request>& requests) {
  std::vector<int> indices(requests.size());
  std::ranges::generate(indices, [next = 0]() mutable { return next++; });
  return indices;
}

template <auto Function>
std::vector<int> complete_some(std::vector<MPI_Request>& requests) {
  std::vector<int> indices(requests.size());
  std::vector<MPI_Status> statuses(requests.size());
  int count = 0;
  require(Function(static_cast<int>(requests.size()), requests.data(), &count, indices.data(),
                   statuses.data()) == MPI_SUCCESS);
  require(count != MPI_UNDEFINED, "a request is still active");
  indices.resize(static_cast<std::size_t>(count));
  return indices;
}

constexpr std::array<Completion, 6> kCompletions{
    [](std::vector<MPI_Request>& requests) {
      std::vector<MPI_Status> statuses(requests.size());
      require(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), statuses.data()) ==
              0);
      require(statuses.front().MPI_TAG == 7, "a receive keeps its status");
      return all_of(requests);
    },
    [](std::vector<MPI_Request>& requests) {
      int is_done = 0;
      std::vector<MPI_Status> statuses(requests.size());
      require(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &is_done,
                          statuses.data()) == MPI_SUCCESS);
      return is_done != 0 ? all_of(requests) : std::vector<int>{};
    },
    [](std::vector<MPI_Request>& requests) {
      int index = 0;
      require(MPI_Waitany(static_cast<int>(requests.size()), requests.data(), &index,
                          MPI_STATUS_IGNORE) == MPI_SUCCESS);
      return std::vector{index};
    },
    [](std::vector<MPI_Request>& requests) {
      int index = 0;
      int is_done = 0;
      require(MPI_Testany(static_cast<int>(requests.size()), requests.data(), &index, &is_done,
                          MPI_STATUS_IGNORE) == MPI_SUCCESS);
      return is_done != 0 ? std::vector{index} : std::vector<int>{};
    },
    complete_some<MPI_Waitsome>,
    complete_some<MPI_Testsome>,
};

// One array of point-to-point requests and collectives, of which some are persistent, and of
// requests that are null or were never started.
void complete_mixed_array(Completion complete, int turn) {
  const int rank = rank_in(MPI_COMM_WORLD);
  const int size = size_of(MPI_COMM_WORLD);
  constexpr int kFirstTrial = 2;
  constexpr int kActive = 6;
  std::deque<Trial> trials;
  for (int i = 0; i < 4; ++i) {
    trials.emplace_back(MPI_COMM_WORLD, nth_shape(turn * 4 + i), sound_form(nth(kRequestForms, i)));
  }
  const bool has_persistent = sound_form(Form::persistent) == Form::persistent;
  Trial idle(MPI_COMM_WORLD, {}, Form::persistent);

  int received = -1;
  std::vector<MPI_Request> requests(kFirstTrial);
  MPI_Irecv(&received, 1, MPI_INT, (rank + 1) % size, 7, MPI_COMM_WORLD, requests.data());
  MPI_Send_init(&rank, 1, MPI_INT, (rank + size - 1) % size, 7, MPI_COMM_WORLD, &requests[1]);
  MPI_Start(&requests[1]);
  for (Trial& trial : trials) requests.push_back(trial.start());
  requests.push_back(has_persistent ? idle.call() : MPI_REQUEST_NULL);
  requests.push_back(MPI_REQUEST_NULL);

  const std::vector<MPI_Request> before = requests;
  std::vector<int> done;
  while (std::ssize(done) < kActive) {
    const std::vector<int> indices = complete(requests);
    for (const int index : indices) {
      if (indices.size() == requests.size() && index >= kActive) continue;
      require(index >= 0 && index < kActive && std::ranges::count(done, index) == 0,
              "each active request completes once, and no other does");
      done.push_back(index);
      if (index >= kFirstTrial) trials[static_cast<std::size_t>(index - kFirstTrial)].check();
    }
  }
  require(received == (rank + 1) % size);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const bool is_persistent = i == 1 || (has_persistent && (i % 2 == 1 || i == kActive));
    require(requests[i] == (is_persistent ? before[i] : MPI_REQUEST_NULL),
            "only a persistent request keeps its handle");
  }
  int index = 0;
  MPI_Waitany(static_cast<int>(requests.size()), requests.data(), &index, MPI_STATUS_IGNORE);
  require(index == MPI_UNDEFINED, "no request is active");
  for (MPI_Request& request : requests) finish(request);
}

// Rank 0 makes one of these calls with a collective pending. Rank 1 makes the other half, but only
// when its own share of the collective has ended.
using Blocker = void (*)(bool is_first, MPI_Comm pair);

void poll_until(const std::function<void(int*)>& test) {
  for (int is_done = 0; is_done == 0;) test(&is_done);
}

constexpr std::array<Blocker, 8> kBlockers{
    [](bool is_first, MPI_Comm) { is_first ? receive_token(1) : send_token(0); },
    [](bool is_first, MPI_Comm) {
      if (!is_first) return receive_token(0);
      MPI_Ssend(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    },
    [](bool is_first, MPI_Comm) {
      if (!is_first) return send_token(0);
      MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      receive_token(1);
    },
    [](bool is_first, MPI_Comm) {
      if (!is_first) return send_token(0);
      poll_until([](int* found) { MPI_Iprobe(1, 0, MPI_COMM_WORLD, found, MPI_STATUS_IGNORE); });
      receive_token(1);
    },
    [](bool is_first, MPI_Comm) {
      if (!is_first) return send_token(0);
      MPI_Request request{};
      MPI_Irecv(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
      poll_until([&](int* is_done) { MPI_Test(&request, is_done, MPI_STATUS_IGNORE); });
    },
    [](bool, MPI_Comm pair) { PMPI_Barrier(pair); },
    [](bool, MPI_Comm pair) {
      sum_ranks(pair);
      expect_taken("allreduce");
    },
    [](bool, MPI_Comm pair) {
      MPI_Comm copy = duplicate(pair);
      MPI_Comm_free(&copy);
    },
};

// The ways to make a communicator of the world's ranks.
constexpr std::array<void (*)(MPI_Comm*), 6> kMakers{
    [](MPI_Comm* comm) { MPI_Comm_dup(MPI_COMM_WORLD, comm); },
    [](MPI_Comm* comm) { MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(MPI_COMM_WORLD), comm); },
    [](MPI_Comm* comm) {
      MPI_Request request{};
      MPI_Comm_idup(MPI_COMM_WORLD, comm, &request);
      finish(request);
    },
    [](MPI_Comm* comm) {
      MPI_Group group{};
      MPI_Comm_group(MPI_COMM_WORLD, &group);
      MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, comm);
      MPI_Group_free(&group);
    },
    [](MPI_Comm* comm) {
      const int size = size_of(MPI_COMM_WORLD);
      const int is_periodic = 1;
      MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &is_periodic, 0, comm);
    },
    [](MPI_Comm* comm) {
      MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, comm);
    },
};

}  // namespace

void request_twins() {
  const int rank = rank_in(MPI_COMM_WORLD);
  for (int turn = 0; turn < 6 * kKinds; ++turn) {
    Shape shape = nth_shape(turn);
    const int variant = turn / kKinds / 2;
    shape.in_place = variant == 1;
    shape.is_wide = (rank + variant) % 2 == 1;
    if (variant == 2 && turn % 3 == 0) shape.units = 0;
    if (variant > 0 && !reduces(shape.kind)) {
      shape.out = nth(int_layouts(), turn + rank);
      shape.in = nth(int_layouts(), turn * 3 + rank * 2);
      shape.by_peer = int_layouts();
      shape.from_bottom = (turn + rank) % 4 == 0;
    }
    compare(MPI_COMM_WORLD, shape, nth(kRequestForms, turn / kKinds));
  }
}

void mixed_requests() {
  int turn = 0;
  for (const Completion complete : kCompletions) complete_mixed_array(complete, turn++);

  // Asking for the status completes nothing, and yet makes progress.
  for (const Form form : kRequestForms) {
    Trial trial(MPI_COMM_WORLD, {.units = kLongUnits}, form);
    MPI_Request request = trial.start();
    poll_until([&](int* is_done) { MPI_Request_get_status(request, is_done, MPI_STATUS_IGNORE); });
    trial.check();
    finish(request);
  }
}

// Ranks take the communicators in different orders, and wait in different orders too.
void many_requests() {
  constexpr int kEach = 24;
  const bool is_odd = rank_in(MPI_COMM_WORLD) % 2 == 1;
  std::array comms{MPI_COMM_WORLD, duplicate(MPI_COMM_WORLD), duplicate(MPI_COMM_WORLD)};
  std::array<std::deque<Trial>, 3> trials;
  std::deque<Trial> blocking;
  int turn = 0;
  for (std::size_t i = 0; i < comms.size(); ++i) {
    for (int call = 0; call < kEach; ++call) {
      trials[i].emplace_back(comms[i], nth_shape(turn++), Form::nonblocking);
    }
    blocking.emplace_back(comms[i], nth_shape(turn++), Form::blocking);
  }

  std::vector<MPI_Request> requests;
  for (std::size_t call = 0; call < kEach; ++call) {
    for (std::size_t i = 0; i < comms.size(); ++i) {
      requests.push_back(trials[is_odd ? comms.size() - 1 - i : i][call].start());
    }
    if (call % 8 != 4) continue;
    blocking[call / 8].call();
    blocking[call / 8].check();
  }
  if (is_odd) std::ranges::reverse(requests);
  for (MPI_Request& request : requests) finish(request);
  for (std::deque<Trial>& list : trials) std::ranges::for_each(list, &Trial::check);
  MPI_Comm_free(&comms[1]);
  MPI_Comm_free(&comms[2]);
}

void progress_in_other_calls() {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Comm pair{};
  MPI_Comm_split(MPI_COMM_WORLD, rank < 2 ? 0 : 1, rank, &pair);
  for (const Blocker block : kBlockers) {
    for (const Form form : kRequestForms) {
      Trial trial(MPI_COMM_WORLD, {.units = kLongUnits}, form);
      MPI_Request request = trial.start();
      if (rank == 0) block(true, pair);
      finish(request);
      if (rank == 1) block(false, pair);
      trial.check();
    }
  }
  MPI_Comm_free(&pair);
}

// Each rank makes its calls only when the one before has returned from all of its own, which are
// the first on a new communicator.
void requests_never_wait() {
  const int rank = rank_in(MPI_COMM_WORLD);
  const int size = size_of(MPI_COMM_WORLD);
  int turn = 0;
  for (const auto make : kMakers) {
    MPI_Comm comm{};
    make(&comm);
    std::deque<Trial> trials;
    for (int i = 0; i < 3; ++i) trials.emplace_back(comm, nth_shape(turn++), Form::nonblocking);
    // Making a persistent request may wait for the other ranks, but starting it may not.
    Trial persistent(MPI_COMM_WORLD, nth_shape(turn), Form::persistent);
    std::vector requests{persistent.call()};

    if (rank > 0) receive_token(rank - 1);
    for (Trial& trial : trials) requests.push_back(trial.start());
    MPI_Start(requests.data());
    persistent.expect_start();
    int is_done = 0;
    for (MPI_Request& request : requests) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    if (rank + 1 < size) send_token(rank + 1);

    for (MPI_Request& request : requests) finish(request);
    std::ranges::for_each(trials, &Trial::check);
    persistent.check();
    MPI_Comm_free(&comm);
  }

  // A barrier cannot end before every rank has entered it.
  Trial barrier(MPI_COMM_WORLD, {.kind = Kind::barrier}, Form::nonblocking);
  if (rank == 1) receive_token(0);
  MPI_Request request = barrier.start();
  for (int test = 0; rank == 0 && test < 20; ++test) {
    int is_done = 0;
    MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    require(is_done == 0, "rank 1 has not entered the barrier");
  }
  if (rank == 0) send_token(1);
  finish(request);
}

// Rank 0 frees them before the others have started. Objects that are made next may reuse the memory
// and the handles.
void freed_while_pending() {
  // A library's own requests do not all keep what they use.
  if (!is_taken(Form::nonblocking)) return;
  const int rank = rank_in(MPI_COMM_WORLD);
  int turn = 0;
  for (const Kind kind : {Kind::allreduce, Kind::scan, Kind::allgatherv, Kind::alltoallw}) {
    for (const Form form : kRequestForms) {
      MPI_Comm comm = duplicate(MPI_COMM_WORLD);
      MPI_Op op = make_user_op(false);
      MPI_Datatype type{};
      MPI_Type_vector(3, 2, 3, MPI_INT, &type);
      MPI_Type_commit(&type);
      teach_user_ops(type);
      Trial trial(comm,
                  {.kind = kind,
                   .units = turn++ % 3 == 0 ? 9001 : 2,
                   .op = op,
                   .out = {type, 1},
                   .in = {type, 1}},
                  form);
      MPI_Request request = form == Form::persistent ? trial.call() : MPI_REQUEST_NULL;
      if (rank == 1) receive_token(0);
      if (form == Form::persistent) {
        MPI_Start(&request);
        trial.expect_start();
      } else {
        request = trial.start();
      }
      MPI_Type_free(&type);
      MPI_Op_free(&op);
      MPI_Type_contiguous(5, MPI_CHAR, &type);
      MPI_Type_commit(&type);
      op = make_user_op(true);
      if (rank == 0) send_token(1);
      MPI_Comm_free(&comm);  // It is collective, and so may wait for rank 1.

      MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
      compare(comm, {.kind = Kind::bcast});
      finish(request);
      trial.check();
      MPI_Comm_free(&comm);
      MPI_Type_free(&type);
      MPI_Op_free(&op);
    }
  }
}

// Unlike all other collectives, persistent ones may be started in any order on each rank. Several
// have the same arguments, so that only their identity tells them apart.
void persistent_in_any_order() {
  if (sound_form(Form::persistent) != Form::persistent) return;
  const int rank = rank_in(MPI_COMM_WORLD);
  std::deque<Trial> trials;
  std::vector<MPI_Request> requests;
  for (int turn = 0; turn < kKinds + 3; ++turn) {
    const Shape shape =
        turn < kKinds ? nth_shape(turn) : Shape{.seed = static_cast<unsigned>(turn)};
    requests.push_back(trials.emplace_back(MPI_COMM_WORLD, shape, Form::persistent).call());
  }
  std::mt19937 random(static_cast<unsigned>(rank));
  for (int round = 0; round < 3; ++round) {
    Trial other(MPI_COMM_WORLD, {.seed = 99}, Form::nonblocking);
    std::ranges::shuffle(requests, random);
    // Another collective comes before the starts on some ranks, and after them on the others.
    MPI_Request extra = rank % 2 == 0 ? other.start() : MPI_REQUEST_NULL;
    if (round == 1) {
      for (MPI_Request& request : requests) require(MPI_Start(&request) == MPI_SUCCESS);
    } else {
      require(MPI_Startall(static_cast<int>(requests.size()), requests.data()) == MPI_SUCCESS);
    }
    if (rank % 2 == 1) extra = other.start();
    finish(extra);
    other.check();
    for (MPI_Request& request : requests) MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (Trial& trial : trials) {
      trial.expect_start();
      trial.check();
      if (round < 2) trial.refill();
    }
  }
  for (MPI_Request& request : requests) finish(request);
}

// Each thread has a communicator. Its last request is completed by the main thread.
void threads_with_requests() {
  constexpr std::size_t kThreads = 3;
  std::array<MPI_Comm, kThreads> comms{};
  std::deque<Trial> last;
  std::array<MPI_Request, kThreads> requests{};
  for (MPI_Comm& comm : comms) {
    comm = duplicate(MPI_COMM_WORLD);
    last.emplace_back(comm, Shape{}, last.empty() ? Form::persistent : Form::nonblocking);
  }
  {
    std::vector<std::jthread> running;
    for (std::size_t thread = 0; thread < kThreads; ++thread) {
      running.emplace_back([&, thread] {
        for (int turn = 0; turn < 12; ++turn) {
          compare(comms[thread], nth_shape(turn + 12 * static_cast<int>(thread)),
                  nth(kForms, turn));
        }
        requests[thread] = last[thread].start();
      });
    }
  }
  for (MPI_Request& request : requests) finish(request);
  std::ranges::for_each(last, &Trial::check);
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

}  // namespace sharp::test
