// Collectives on CUDA's memory, with the stand-in for its driver. The MPI beneath cannot reach a
// device buffer, so a call that is handed back by mistake crashes.

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "cuda_stand_in.hpp"
#include "trial.hpp"

namespace sharp::test {
namespace {

using cuda::driver;
using cuda::Memory;
using cuda::stand_in;

constexpr int kLongestShort = 16384;  // In ints.

int own_rank() {
  return rank_in(MPI_COMM_WORLD);
}

bool has_driver() {
  return SharedLibrary::is_loaded(cuda::kDriver);
}

// Only an MPI with a progress hook leaves requests to the interposer.
Form staged_form(Form form) {
  return is_taken(form) ? form : Form::blocking;
}

// The copies that this rank makes while `calls` runs.
cuda::StandIn::Copies copies_in(const std::function<void()>& calls) {
  stand_in().copies = {};
  calls();
  require(stand_in().pending_copies == 0, "every copy has been waited for");
  require(stand_in().streams == 0, "every stream has been destroyed");
  return stand_in().copies;
}

// Host memory that is in neither the stack nor the heap, so that the driver is asked about it.
void* map_host_page(void* at, std::size_t size = sizeof(int)) {
  return ::mmap(at, size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0);
}

// How often this rank asks the driver about an address while `calls` runs.
std::size_t queries_in(const std::function<void()>& calls) {
  stand_in().pointer_queries = 0;
  calls();
  return stand_in().pointer_queries;
}

// From the third of these, a call is in the cache.
constexpr int kRepeats = 4;

// An allreduce of one int in place, whose result differs each time.
class Sum {
 public:
  explicit Sum(void* address, Form form = Form::blocking, MPI_Comm comm = MPI_COMM_WORLD)
      : call_{Kind::allreduce, comm, {MPI_IN_PLACE}, {address, 1, MPI_INT}, MPI_SUM}, form_(form) {
    if (form == Form::persistent) require(call_mpi(call_, form, &request_) == MPI_SUCCESS);
  }
  Sum(const Sum&) = delete;
  Sum& operator=(const Sum&) = delete;
  ~Sum() {
    if (request_ != MPI_REQUEST_NULL) MPI_Request_free(&request_);
  }

  int start() {
    return form_ == Form::persistent ? MPI_Start(&request_) : call_mpi(call_, form_, &request_);
  }
  int wait() { return MPI_Wait(&request_, MPI_STATUS_IGNORE); }  // NOLINT(*-MPI-Checker)

  // Open MPI frees a persistent request that has failed.
  bool has_request() const { return request_ != MPI_REQUEST_NULL; }

  void check_on_host() {
    int& value = *static_cast<int*>(call_.receive.address);
    value = ++round_;
    run();
    require(value == round_ * size_of(call_.comm), "the sum in host memory is right");
  }
  // `around` gets the function that makes the call.
  void check_on(const cuda::Buffer& buffer, const auto& around) {
    int value = ++round_;
    buffer.write(&value);
    const auto copies = copies_in([&] { around([&] { run(); }); });
    require(copies.bytes_from_device == sizeof value && copies.bytes_to_device == sizeof value);
    require(copies.foreign == 0, "the context was of the buffer's device");
    buffer.read(&value);
    require(value == round_ * size_of(call_.comm), "the sum in device memory is right");
  }
  void check_on(const cuda::Buffer& buffer) {
    check_on(buffer, [](const auto& call) { call(); });
  }

 private:
  void run() {
    require(start() == MPI_SUCCESS && wait() == MPI_SUCCESS);
    expect_taken("allreduce");
  }

  Call call_;
  Form form_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  int round_ = 0;
};

// The last rank never has a driver. The others change their memory from turn to turn.
Memory memory_for(int turn) {
  constexpr std::array kMemories{Memory::device,  Memory::host,   Memory::pool,  Memory::device,
                                 Memory::managed, Memory::pinned, Memory::device};
  return own_rank() + 1 == size_of(MPI_COMM_WORLD) ? Memory::host
                                                   : nth(kMemories, turn + 2 * own_rank());
}

std::vector<MPI_Datatype> make_every_datatype() {
  std::vector<MPI_Datatype> types;
  const auto add = [&](auto make, auto... arguments) {
    make(arguments..., &types.emplace_back());
    MPI_Type_commit(&types.back());
    return types.back();
  };
  const std::array lengths{2, 0, 3};
  const std::array places{9, 5, 1};
  const std::array<MPI_Aint, 3> bytes{200, 96, -64};
  MPI_Datatype strided = add(MPI_Type_vector, 5, 2, 3, MPI_SHORT);
  add(MPI_Type_vector, 4, 1, 2, strided);
  add(MPI_Type_create_hvector, 6, 3, MPI_Aint{20}, MPI_INT);
  add(MPI_Type_indexed, 3, lengths.data(), places.data(), strided);
  add(MPI_Type_create_hindexed, 3, lengths.data(), bytes.data(), MPI_DOUBLE);
  add(MPI_Type_create_hindexed_block, 3, 2, bytes.data(), MPI_SHORT_INT);
  add(MPI_Type_contiguous, 3, MPI_DOUBLE_INT);
  add(MPI_Type_dup, strided);
  const std::array<MPI_Datatype, 3> fields{strided, MPI_DOUBLE, MPI_CHAR};
  add(MPI_Type_create_struct, 3, lengths.data(), bytes.data(), fields.data());

  const std::array sizes{7, 5, 9};
  const std::array subsizes{3, 5, 2};
  const std::array starts{4, 0, 1};
  const std::array<int, 3> ways{MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC};
  const std::array grid{2, 1, 3};
  for (const int order : {MPI_ORDER_C, MPI_ORDER_FORTRAN}) {
    add(MPI_Type_create_subarray, 3, sizes.data(), subsizes.data(), starts.data(), order, MPI_INT);
    // Intel MPI itself packs the wrong elements of such an array.
    if (order == MPI_ORDER_FORTRAN && is_library("Intel")) continue;
    for (const int process : {1, 5}) {
      const std::array<int, 3> blocks{MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG,
                                      process == 1 ? 2 : MPI_DISTRIBUTE_DFLT_DARG};
      add(MPI_Type_create_darray, 6, process, 3, sizes.data(), ways.data(), blocks.data(),
          grid.data(), order, MPI_INT);
    }
  }
#if MPI_VERSION >= 4
  using Large = std::array<MPI_Count, 3>;
  const std::array<int, 3> blocks{4, MPI_DISTRIBUTE_DFLT_DARG, 2};
  add(MPI_Type_create_subarray_c, 3, Large{7, 5, 9}.data(), Large{3, 5, 2}.data(),
      Large{4, 0, 1}.data(), MPI_ORDER_C, MPI_INT);
  add(MPI_Type_create_darray_c, 6, 4, 3, Large{7, 5, 9}.data(), ways.data(), blocks.data(),
      grid.data(), MPI_ORDER_C, MPI_INT);
  add(MPI_Type_indexed_c, 3, Large{2, 0, 3}.data(), Large{9, 5, 1}.data(), MPI_INT);
#endif
  return types;
}

std::size_t queries_in_sums(void* address) {
  return queries_in([&] {
    for (int call = 0; call < kRepeats; ++call) Sum(address).check_on_host();
  });
}

// Rank 0 has a device buffer, and sends or receives. The others' host buffers are packed by MPI.
cuda::StandIn::Copies broadcast_layout(Layout layout, int root) {
  return copies_in([&] {
    compare(MPI_COMM_WORLD, {.kind = Kind::bcast,
                             .root = root,
                             .in = layout,
                             .receive_memory = own_rank() == 0 ? Memory::device : Memory::host});
  });
}

// One datatype whose first field is in host memory. On rank 0, its second is on a device.
void broadcast_from_two_memories(int root) {
  std::array values{own_rank() + 10, own_rank() + 20};
  const cuda::Buffer second(own_rank() == 0 ? Memory::device : Memory::pinned, sizeof(int));
  second.write(&values[1]);
  std::array<MPI_Aint, 2> places{};
  MPI_Get_address(values.data(), places.data());
  MPI_Get_address(second.data(), &places[1]);
  MPI_Datatype both{};
  MPI_Type_create_hindexed_block(2, 1, places.data(), MPI_INT, &both);
  MPI_Type_commit(&both);
  // A persistent request must manage although the datatype is freed before it starts.
  const Form form = staged_form(Form::persistent);
  MPI_Request request = MPI_REQUEST_NULL;
  call_mpi({Kind::bcast, MPI_COMM_WORLD, {}, {MPI_BOTTOM, 1, both}, MPI_OP_NULL, root}, form,
           &request);
  MPI_Type_free(&both);
  if (form == Form::persistent) MPI_Start(&request);
  finish(request);
  second.read(&values[1]);
  require(values == std::array{root + 10, root + 20});
  expect_taken("broadcast");
}

// Broadcasts blocks of `ints` at these addresses.
void broadcast_from_bottom(const std::vector<void*>& blocks, int ints, int root) {
  std::vector<MPI_Aint> places;
  for (void* block : blocks) MPI_Get_address(block, &places.emplace_back());
  MPI_Datatype all{};
  MPI_Type_create_hindexed_block(static_cast<int>(places.size()), ints, places.data(), MPI_INT,
                                 &all);
  MPI_Type_commit(&all);
  MPI_Bcast(MPI_BOTTOM, 1, all, root, MPI_COMM_WORLD);
  MPI_Type_free(&all);
  expect_taken("broadcast");
}

// A page of host memory and two device allocations follow each other, and so make one run.
void broadcast_from_adjacent_allocations(int root) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::size_t ints = page / sizeof(int);
  auto* const on_host = static_cast<int*>(map_host_page(nullptr, 3 * page));
  stand_in().next_address = on_host + ints;
  const cuda::Buffer second(Memory::device, page);
  stand_in().next_address = on_host + 2 * ints;
  const cuda::Buffer third(Memory::device, page);
  std::vector<int> values(3 * ints);
  std::iota(values.begin(), values.end(), own_rank());
  std::copy_n(values.data(), ints, on_host);
  second.write(&values[ints]);
  third.write(&values[2 * ints]);

  broadcast_from_bottom({on_host, second.data(), third.data()}, static_cast<int>(ints), root);
  std::copy_n(on_host, ints, values.data());
  second.read(&values[ints]);
  third.read(&values[2 * ints]);
  for (int wanted = root; const int value : values) require(value == wanted++);
}

// Each persistent request keeps its copy, and these need more than the 32 MiB that may be pinned.
void exhaust_pinned_memory() {
  const cuda::Buffer buffer(Memory::device, kLongestShort * sizeof(int));
  const Call call{Kind::bcast, MPI_COMM_WORLD, {}, {buffer.data(), kLongestShort, MPI_INT}};
  std::vector<MPI_Request> requests(513);
  for (MPI_Request& request : requests) call_mpi(call, Form::persistent, &request);
  std::vector<int> values(kLongestShort, own_rank() + 1);
  buffer.write(values.data());
  cuda::StandIn::Copies copies;
  for (MPI_Request& request : requests) {
    copies = copies_in([&] {
      MPI_Start(&request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*-MPI-Checker)
    });
    expect_taken("broadcast");
  }
  buffer.read(values.data());
  require(copies.pageable == 1 && values == std::vector<int>(kLongestShort, 1));
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

enum class Way : std::uint8_t { taken, taken_after_vote, handed_back, handed_back_after_vote };

// Only rank 0 may have a device buffer. The trace shows each vote as an allreduce.
void expect_way(Way way, Kind kind, Form form, int ints, Memory memory) {
  const bool is_ours = way == Way::taken || way == Way::taken_after_vote;
  const Memory own = own_rank() == 0 ? memory : Memory::host;
  const auto run = [&] {
    compare(MPI_COMM_WORLD,
            {.kind = kind,
             .units = ints,
             // Then a rank beside the root knows nothing of the long part.
             .parts = kind == Kind::gatherv ? Parts::only_one : Parts::equal,
             .out = {MPI_INT, 1},
             .in = {MPI_INT, 1},
             .receive_memory = own,
             .is_handed_back = !is_ours},
            form);
  };
  if (own == Memory::host) {
    run();
  } else {
    const bool has_copied = copies_in(run).calls > 0;
    require(has_copied == (is_ours && own != Memory::pinned), name_of(kind, form));
  }
  if (way == Way::taken_after_vote || way == Way::handed_back_after_vote) expect_taken("allreduce");
}

// Calls 1, 2, 4 and so on vote, and all from the first vote after a long device buffer.
void vote_on_schedule() {
  const auto gather = [](Way way, int ints) {
    expect_way(way, Kind::gatherv, Form::blocking, ints, Memory::device);
  };
  for (int call = 1; call < 191; ++call) {
    const bool votes = (call & (call - 1)) == 0;
    gather(votes ? Way::taken_after_vote : Way::taken, 3);
  }
  gather(Way::taken, kLongestShort + 1);
  gather(Way::taken_after_vote, 3);
  gather(Way::handed_back_after_vote, kLongestShort + 1);
  gather(Way::taken_after_vote, 3);
}

void return_errors() {
  for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF}) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  }
}

// The reason for a call's failure, which is in its code or on standard error.
std::string error_of(const std::function<int()>& call) {
  const int file = ::memfd_create("errors", 0);
  const int original = ::dup(STDERR_FILENO);
  ::dup2(file, STDERR_FILENO);
  const int code = call();
  ::dup2(original, STDERR_FILENO);
  std::array<char, 4096> said{};
  require(code != MPI_SUCCESS && ::pread(file, said.data(), said.size() - 1, 0) >= 0,
          "every rank fails");
  ::close(file);
  ::close(original);
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return std::string(said.data()) + text.data();
}

// The ranks take turns to fail, since a reason is not printed twice in a row.
int next_to_fail() {
  static int turn = 0;
  return ++turn % 2;
}

void require_blame(const std::string& error, int failing, const std::string& cause) {
  require(error.find("rank " + std::to_string(failing)) != std::string::npos, error);
  require((error.find(cause) != std::string::npos) == (own_rank() == failing), error);
}

// Each failure has a communicator of its own, whose group it ends.
void fail_to_stage(Form form, cuda::Result cuda::StandIn::* error, int failing) {
  MPI_Comm comm{};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  const cuda::Buffer buffer(Memory::device, sizeof(int));
  {
    Sum sum(buffer.data(), form, comm);
    const auto run = [&] {
      const int code = sum.start();
      return code == MPI_SUCCESS ? sum.wait() : code;
    };
    sum.check_on(buffer);
    if (own_rank() == failing) stand_in().*error = cuda::kIllegalAddress;
    require_blame(error_of(run), failing, "CUDA_ERROR");
    stand_in().*error = cuda::kSuccess;
    if (form == Form::persistent && sum.has_request() && own_rank() == failing) {
      require(error_of(run).find("canceled") != std::string::npos,
              "the group has failed, and the copy has not");
    }
  }
  MPI_Comm_free(&comm);
}

// One rank has no room for the copy of its buffer.
void fail_to_allocate(Form form, int failing) {
  constexpr int kBytes = 256 << 20;
  MPI_Comm comm{};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  const cuda::Buffer buffer(Memory::device, kBytes);
  sum_ranks(comm);
  rlimit before{};
  ::getrlimit(RLIMIT_AS, &before);
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit tight{pages * static_cast<rlim_t>(::getpagesize()) + kBytes / 2, before.rlim_max};
  if (own_rank() == failing) ::setrlimit(RLIMIT_AS, &tight);
  MPI_Request request = MPI_REQUEST_NULL;
  const std::string error = error_of([&] {
    const Call call{Kind::bcast, comm, {}, {buffer.data(), kBytes, MPI_BYTE}, MPI_OP_NULL, failing};
    int code = call_mpi(call, form, &request);
    if (code == MPI_SUCCESS && form == Form::persistent) code = MPI_Start(&request);
    return code == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE)
                               : code;  // NOLINT(*-MPI-Checker)
  });
  ::setrlimit(RLIMIT_AS, &before);
  require_blame(error, failing, "out of memory");
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  MPI_Comm_free(&comm);
}

void fail_to_deliver() {
  const cuda::Buffer buffer(Memory::device, sizeof(int));
  int on_host = 0;
  if (own_rank() == 0) stand_in().copy_error = cuda::kIllegalAddress;
  const int code =
      MPI_Bcast(own_rank() == 0 ? buffer.data() : &on_host, 1, MPI_INT, 1, MPI_COMM_WORLD);
  require((code == MPI_SUCCESS) == (own_rank() != 0), "only that rank fails");
  stand_in().copy_error = cuda::kSuccess;
  Sum(buffer.data()).check_on(buffer);
}

}  // namespace

// In a job whose ranks had no driver in MPI_Init, so that long calls are staged too.
void gpu_twins() {
  const std::vector<Layout>& layouts = int_layouts();
  MPI_Op user_op = make_user_op(false);
  int turn = 0;
  for (int kind = 1; kind < kKinds; ++kind) {
    for (const Layout& layout : layouts) {
      Shape shape{.kind = static_cast<Kind>(kind),
                  .units = turn % 11 == 0 ? 3001 : 1 + turn % 3,
                  .parts = nth(kAllParts, turn / 2),
                  .root = turn % 13,
                  .in_place = turn % 17 % 2 == 0,
                  .op = layout.type == MPI_INT ? MPI_BXOR : user_op,
                  .seed = static_cast<unsigned>(turn),
                  .out = nth(layouts, turn / 3 + own_rank()),
                  .in = layout,
                  .by_peer = layouts,
                  .is_scattered = turn % 4 != 0,
                  .from_bottom = turn % 19 < 4 && layout.type != MPI_INT,
                  .send_memory = memory_for(turn),
                  .receive_memory = memory_for(turn + turn / 7)};
      compare(MPI_COMM_WORLD, shape, staged_form(nth(kForms, turn++)));
    }
  }
  MPI_Op_free(&user_op);
  for (const Element& pair : pair_elements()) {
    compare(MPI_COMM_WORLD, {.units = 9,
                             .op = MPI_MINLOC,
                             .element = &pair,
                             .in = {pair.type, 1},
                             .send_memory = memory_for(0),
                             .receive_memory = memory_for(0)});
  }
  require(has_driver() == (memory_for(0) != Memory::host), "the interposer has loaded no driver");
}

void gpu_datatypes() {
  for (MPI_Datatype type : make_every_datatype()) {
    int size = 0;
    MPI_Type_size(type, &size);
    const auto bytes = own_rank() == 0 ? 2 * static_cast<std::size_t>(size) : 0;
    require(broadcast_layout({type, 1}, 0).bytes_from_device == bytes);
    require(broadcast_layout({type, 1}, 1).bytes_to_device == bytes, "no gap is written");
    MPI_Type_free(&type);
  }
  for (const int root : {0, 1}) {
    broadcast_from_two_memories(root);
    broadcast_from_adjacent_allocations(root);
  }

  // A column is one copy, unless its pitch is more than the device takes.
  MPI_Datatype spaced{};
  MPI_Type_create_resized(MPI_INT, 0, 400, &spaced);
  MPI_Type_commit(&spaced);
  for (const int root : {0, 1}) {
    require(broadcast_layout({spaced, 50}, root).calls == (own_rank() == 0 ? 1U : 0U));
  }
  const std::size_t max_pitch = std::exchange(stand_in().max_pitch, 256);
  require(broadcast_layout({spaced, 50}, 1).calls == (own_rank() == 0 ? 100U : 0U));
  stand_in().max_pitch = max_pitch;
  MPI_Type_free(&spaced);
}

// One address is host memory, a device's, and the host's again, under calls that are cached. The
// driver is loaded only once they are, and only on rank 0.
void gpu_reused_address() {
  void* const page = map_host_page(nullptr);
  std::array<Sum, 3> sums{Sum(page), Sum(page, staged_form(Form::nonblocking)),
                          Sum(page, staged_form(Form::persistent))};
  const auto repeat = [&](const cuda::Buffer* buffer) {
    for (Sum& sum : sums) {
      for (int call = 0; call < kRepeats; ++call) {
        buffer != nullptr ? sum.check_on(*buffer) : sum.check_on_host();
      }
    }
  };
  repeat(nullptr);
  // Another library is no driver, and a driver that has not been initialised has no memory.
  load_library();
  repeat(nullptr);
  if (own_rank() == 0) cuda::load_driver();
  repeat(nullptr);
  if (own_rank() == 0) {
    cuda::Context context = nullptr;
    require(cuda::Api(cuda::load_driver()).cuCtxGetCurrent(&context) == cuda::kNotInitialized,
            "the interposer has not initialised the driver");
  }

  for (int round = 0; round < 2; ++round) {
    if (own_rank() != 0) {
      repeat(nullptr);
      repeat(nullptr);
      continue;
    }
    stand_in().next_address = page;
    {
      const cuda::Buffer buffer(Memory::device, sizeof(int));
      repeat(&buffer);
    }
    require(map_host_page(page) == page);
    require(copies_in([&] { repeat(nullptr); }).calls == 0);
  }
  require(has_driver() == (own_rank() == 0));
}

void threads_with_gpu_queries() {
  static int variable = 0;
  int on_stack = 0;
  void* const on_heap = ::sbrk(4096);  // A sanitizer's malloc has another heap.
  for (void* address : std::array<void*, 3>{&variable, &on_stack, on_heap}) {
    require(queries_in_sums(address) == 0, "the driver is not asked");
  }
  std::jthread([] {
    int on_own_stack = 0;
    require(queries_in_sums(&on_own_stack) == 0, "the driver is not asked");
  }).join();
  require(queries_in_sums(map_host_page(nullptr)) >= kRepeats, "no answer is kept");

  // Of many blocks, half are on the stack and half in one mapped page.
  std::array<int, 100> local{};
  auto* const mapped = static_cast<int*>(map_host_page(nullptr));
  std::vector<void*> blocks;
  for (std::size_t i = 0; i < local.size(); ++i) {
    blocks.insert(blocks.end(), {&local.at(i), mapped + i});
  }
  require(queries_in([&] { broadcast_from_bottom(blocks, 1, 0); }) == 1);
}

// With SHARP_MPI_DEVICE_MEMORY=no.
void gpu_ignored() {
  require(queries_in_sums(map_host_page(nullptr)) == 0, "the driver is not asked");
}

void threads_with_gpu_contexts() {
  const auto with_context = [](cuda::Context context) {
    return [context](const auto& call) {
      cuda::Context own = nullptr;
      cuda::Context left = nullptr;
      const int retained = stand_in().retained_contexts;
      driver().cuCtxGetCurrent(&own);
      driver().cuCtxSetCurrent(context);
      call();
      driver().cuCtxGetCurrent(&left);
      require(left == context && stand_in().retained_contexts == retained);
      driver().cuCtxSetCurrent(own);
    };
  };
  cuda::Context first = nullptr;
  driver().cuCtxGetCurrent(&first);

  // A pool's memory, on a device whose primary context the program does not use.
  stand_in().create_context(1);
  {
    const cuda::Buffer buffer(Memory::pool, sizeof(int));
    Sum(buffer.data()).check_on(buffer);
    unsigned flags = 0;
    int is_active = 1;
    driver().cuDevicePrimaryCtxGetState(1, &flags, &is_active);
    require(is_active == 0, "no context has been started");
  }
  cuda::Context created = nullptr;
  driver().cuCtxPopCurrent_v2(&created);

  driver().use_device(1);
  for (const Memory memory : {Memory::device, Memory::pool, Memory::managed}) {
    const cuda::Buffer buffer(memory, sizeof(int));
    for (const Form form : kForms) {
      Sum sum(buffer.data(), staged_form(form));
      for (cuda::Context context : {cuda::Context{}, first}) {
        sum.check_on(buffer, with_context(context));
      }
      sum.check_on(buffer, [](const auto& call) { std::jthread{call}; });
    }
  }

  // The cached calls outlive the contexts that have pinned their memory.
  for (const cuda::Device device : {0, 1}) driver().cuDevicePrimaryCtxReset_v2(device);
  driver().use_device(0);
  const cuda::Buffer buffer(Memory::device, sizeof(int));
  for (const Form form : kForms) Sum(buffer.data(), staged_form(form)).check_on(buffer);
}

void gpu_pinning() {
  const auto sum = [](int ints) {
    return copies_in([&] {
      compare(MPI_COMM_WORLD, {.units = ints,
                               .in = {MPI_INT, 1},
                               .send_memory = Memory::device,
                               .receive_memory = Memory::device});
    });
  };
  stand_in().register_error = cuda::kOutOfMemory;
  require(sum(5000).pageable == 2, "it does without");
  stand_in().register_error = cuda::kSuccess;

  // The calls push each other out of the cache, and take over each other's memory.
  for (int ints = 1; ints < 20; ++ints) require(sum(ints).pageable == 0);
  const std::size_t registrations = stand_in().registrations;
  for (int ints = 1; ints < 20; ++ints) require(sum(ints).pageable == 0);
  require(stand_in().registrations == registrations);
  require(sum(kLongestShort).pageable == 0);

  // The transfer of a cudaMemcpy may still be in flight when it returns.
  const cuda::Buffer buffer(Memory::device, sizeof(int));
  int value = 7;
  driver().cuMemcpy(cuda::address_of(buffer.data()), cuda::address_of(&value), sizeof value);
  MPI_Allreduce(buffer.data(), &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  require(value == 7 * size_of(MPI_COMM_WORLD));
  expect_taken("allreduce");
  // One into the output of a request must not overwrite the result.
  driver().cuMemcpy(cuda::address_of(buffer.data()), cuda::address_of(&value), sizeof value);
  int one = 1;
  MPI_Request request = MPI_REQUEST_NULL;
  call_mpi({Kind::allreduce, MPI_COMM_WORLD, {&one}, {buffer.data(), 1, MPI_INT}, MPI_SUM},
           staged_form(Form::nonblocking), &request);
  finish(request);
  buffer.read(&value);
  require(value == size_of(MPI_COMM_WORLD));
  expect_taken("allreduce");
  if (is_taken(Form::persistent)) exhaust_pinned_memory();
}

// In a job that expects CUDA's memory from MPI_Init on.
void gpu_votes() {
  constexpr int kLong = kLongestShort + 1;
  const int ranks = size_of(MPI_COMM_WORLD);
  // From the third round on, the calls are in the cache.
  for (int round = 0; round < 3; ++round) {
    const auto sum = [](Way way, int ints, Memory memory) {
      expect_way(way, Kind::allreduce, Form::blocking, ints, memory);
    };
    for (const Memory memory : {Memory::host, Memory::device}) sum(Way::taken, 2, memory);
    sum(Way::taken, kLongestShort, Memory::device);
    for (const Memory memory : {Memory::host, Memory::pinned}) {
      sum(Way::taken_after_vote, kLong, memory);
    }
    for (const Memory memory : {Memory::device, Memory::managed}) {
      sum(Way::handed_back_after_vote, kLong, memory);
    }
  }
  // What counts is the longest buffer of any rank.
  for (const Kind kind : {Kind::gather, Kind::scatter, Kind::allgatherv, Kind::reduce_scatter}) {
    expect_way(Way::taken, kind, Form::blocking, kLongestShort / ranks, Memory::device);
    const Memory memory = kind == Kind::scatter ? Memory::managed : Memory::device;
    expect_way(Way::handed_back_after_vote, kind, Form::blocking, kLongestShort / ranks + 1,
               memory);
  }
  vote_on_schedule();
  expect_way(Way::handed_back_after_vote, Kind::alltoallv, Form::blocking, kLong, Memory::device);
  if (!is_taken(Form::nonblocking)) return;

  expect_way(Way::taken, Kind::barrier, Form::nonblocking, 0, Memory::host);
  for (const Memory memory : {Memory::host, Memory::device}) {
    expect_way(Way::taken, Kind::allreduce, Form::nonblocking, 2, memory);
    expect_way(Way::handed_back, Kind::allreduce, Form::nonblocking, kLong, memory);
    expect_way(Way::handed_back, Kind::alltoallv, Form::nonblocking, 2, memory);
    expect_way(Way::taken, Kind::allreduce, Form::persistent, 2, memory);
    expect_way(Way::taken_after_vote, Kind::alltoallv, Form::persistent, 2, memory);
  }
  expect_way(Way::taken_after_vote, Kind::allreduce, Form::persistent, kLong, Memory::host);
  expect_way(Way::handed_back_after_vote, Kind::allreduce, Form::persistent, kLong, Memory::device);
}

void gpu_out_of_memory() {
  // A sanitizer's allocator ends the process instead of failing.
  if (::dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size") != nullptr) return;
  return_errors();
  for (const Form form : kForms) fail_to_allocate(staged_form(form), next_to_fail());
}

void gpu_failures() {
  return_errors();
  for (const Form form : kForms) {
    fail_to_stage(staged_form(form), &cuda::StandIn::copy_error, next_to_fail());
  }
  fail_to_stage(Form::blocking, &cuda::StandIn::sticky_error, next_to_fail());
  fail_to_deliver();

  // A program whose kernel has faulted can still tell the other ranks.
  stand_in().sticky_error = cuda::kIllegalAddress;
  Sum on_host(map_host_page(nullptr));
  for (int call = 0; call < 3; ++call) on_host.check_on_host();
  stand_in().sticky_error = cuda::kSuccess;
}

// The default error handler ends the job.
void gpu_fatal_failure() {
  const cuda::Buffer buffer(Memory::device, sizeof(int));
  if (own_rank() == 1) stand_in().copy_error = cuda::kIllegalAddress;
  Sum(buffer.data()).start();
}

}  // namespace sharp::test
