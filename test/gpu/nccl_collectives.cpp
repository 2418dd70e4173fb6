// Checks the results of real NCCL, as one of two ranks. test/gpu/run.sh sets the ranks up as nodes.
//
// Usage: gpu-nccl RANK FOLDER, where the folder is empty and shared by both ranks. Without
// arguments it only looks for a GPU and for NCCL.

#include <cuda.h>
#include <fmt/core.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/non_movable.hpp"
#include "base/shared_library.hpp"

namespace sharp::test {
namespace {

constexpr int kRanks = 2;
// The longest takes several of NCCL's windows, and the last of them is not full.
constexpr std::array<std::size_t, 3> kCounts{1, 1000, (1 << 20) + 3};

// The driver's interface, unlike the runtime's, does not tie the program to one release of CUDA.
struct Cuda {
  void check(CUresult result, const char* call) const {
    if (result == CUDA_SUCCESS) return;
    const char* text = "unknown error";
    cuGetErrorString(result, &text);
    throw std::runtime_error(fmt::format("{}: {}", call, text != nullptr ? text : "unknown error"));
  }

  SharedLibrary library{"libcuda.so.1"};
  // NOLINTBEGIN(readability-identifier-naming)
  SHARP_IMPORT(cuInit);
  SHARP_IMPORT(cuGetErrorString);
  SHARP_IMPORT(cuDeviceGet);
  SHARP_IMPORT(cuDeviceGetName);
  SHARP_IMPORT(cuDevicePrimaryCtxRetain);
  SHARP_IMPORT(cuCtxSetCurrent);
  SHARP_IMPORT(cuStreamCreate);
  SHARP_IMPORT(cuStreamQuery);
  SHARP_IMPORT(cuMemAlloc_v2);
  SHARP_IMPORT(cuMemcpyHtoD_v2);
  SHARP_IMPORT(cuMemcpyDtoH_v2);
  // NOLINTEND(readability-identifier-naming)
};

struct Nccl {
  void check(ncclResult_t result, const char* call) const {
    if (result == ncclSuccess) return;
    throw std::runtime_error(
        fmt::format("{}: {}: {}", call, ncclGetErrorString(result), ncclGetLastError(nullptr)));
  }

  SharedLibrary library{"libnccl.so.2"};
  // NOLINTBEGIN(readability-identifier-naming)
  SHARP_IMPORT(ncclGetVersion);
  SHARP_IMPORT(ncclGetErrorString);
  SHARP_IMPORT(ncclGetLastError);
  SHARP_IMPORT(ncclGetUniqueId);
  SHARP_IMPORT(ncclCommInitRank);
  SHARP_IMPORT(ncclCommGetAsyncError);
  SHARP_IMPORT(ncclCommDestroy);
  SHARP_IMPORT(ncclAllReduce);
  SHARP_IMPORT(ncclBroadcast);
  SHARP_IMPORT(ncclAllGather);
  SHARP_IMPORT(ncclReduceScatter);
  SHARP_IMPORT(ncclSend);
  SHARP_IMPORT(ncclRecv);
  SHARP_IMPORT(ncclGroupStart);
  SHARP_IMPORT(ncclGroupEnd);
  // NOLINTEND(readability-identifier-naming)
};

// The first GPU, with a stream and two buffers that last as long as the process.
struct Gpu {
  Gpu() try {
    CUdevice device = 0;
    CUcontext context = nullptr;
    cuda.check(cuda.cuInit(0), "cuInit");
    cuda.check(cuda.cuDeviceGet(&device, 0), "cuDeviceGet");
    cuda.check(cuda.cuDeviceGetName(name.data(), static_cast<int>(name.size()) - 1, device),
               "cuDeviceGetName");
    cuda.check(cuda.cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
    cuda.check(cuda.cuCtxSetCurrent(context), "cuCtxSetCurrent");
    cuda.check(cuda.cuStreamCreate(&stream, CU_STREAM_DEFAULT), "cuStreamCreate");
    for (CUdeviceptr* buffer : {&input, &output}) {
      cuda.check(cuda.cuMemAlloc_v2(buffer, kRanks * kCounts.back() * sizeof(float)), "cuMemAlloc");
    }
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("there is no GPU to use ({})", error.what()));
  }

  Cuda cuda;
  std::array<char, 256> name{};
  CUstream stream = nullptr;
  CUdeviceptr input = 0;
  CUdeviceptr output = 0;
};

Nccl load_nccl() try { return {}; } catch (const std::exception& error) {
  throw std::runtime_error(
      fmt::format("NCCL cannot be loaded ({}); add its folder to LD_LIBRARY_PATH", error.what()));
}

void pause() {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

ncclUniqueId share_id(const Nccl& nccl, int rank, const std::string& file) {
  ncclUniqueId id{};
  if (rank == 0) {
    nccl.check(nccl.ncclGetUniqueId(&id), "ncclGetUniqueId");
    std::ofstream(file + ".part").write(std::data(id.internal), sizeof id);
    std::filesystem::rename(file + ".part", file);
  } else {
    while (!std::ifstream(file).read(std::data(id.internal), sizeof id)) pause();
  }
  return id;
}

class Communicator : NonMovable {
 public:
  Communicator(const Gpu& gpu, const Nccl& nccl, int rank, const std::string& id_file)
      : gpu_(&gpu), nccl_(&nccl), rank_(rank) {
    nccl.check(nccl.ncclCommInitRank(&comm_, kRanks, share_id(nccl, rank, id_file), rank),
               "ncclCommInitRank");
  }

  // Not a destructor, since after a failure NCCL would wait here for the other rank.
  void destroy() const { nccl_->check(nccl_->ncclCommDestroy(comm_), "ncclCommDestroy"); }

  void check_all(std::size_t count) {
    const Nccl& nccl = *nccl_;
    void* in = reinterpret_cast<void*>(gpu_->input);
    void* out = reinterpret_cast<void*>(gpu_->output);
    CUstream stream = gpu_->stream;
    const int peer = 1 - rank_;
    const auto sum = [&](std::size_t at) { return value(0, at) + value(1, at); };

    check("allreduce", count, sum,
          [&] { return nccl.ncclAllReduce(in, out, count, ncclFloat, ncclSum, comm_, stream); });
    check(
        "allreduce of maxima", count,
        [&](std::size_t at) { return std::max(value(0, at), value(1, at)); },
        [&] { return nccl.ncclAllReduce(in, out, count, ncclFloat, ncclMax, comm_, stream); });
    check(
        "broadcast", count, [&](std::size_t at) { return value(1, at); },
        [&] { return nccl.ncclBroadcast(in, out, count, ncclFloat, 1, comm_, stream); });
    check(
        "allgather", kRanks * count,
        [&](std::size_t at) { return value(static_cast<int>(at / count), at % count); },
        [&] { return nccl.ncclAllGather(in, out, count, ncclFloat, comm_, stream); });
    check(
        "reduce-scatter", count, [&](std::size_t at) { return sum(rank_ == 0 ? at : count + at); },
        [&] { return nccl.ncclReduceScatter(in, out, count, ncclFloat, ncclSum, comm_, stream); });
    check(
        "send and receive", count, [&](std::size_t at) { return value(peer, at); },
        [&] {
          nccl.check(nccl.ncclGroupStart(), "ncclGroupStart");
          nccl.check(nccl.ncclSend(in, count, ncclFloat, peer, comm_, stream), "ncclSend");
          nccl.check(nccl.ncclRecv(out, count, ncclFloat, peer, comm_, stream), "ncclRecv");
          return nccl.ncclGroupEnd();
        });
  }

 private:
  // Sums of these are exact. They change with each call, so that stale data is wrong.
  float value(int rank, std::size_t at) const {
    return static_cast<float>(1 + (at + calls_) * (rank == 0 ? 7 : 13) % 65521);
  }

  void check(const char* name, std::size_t output_count,
             const std::function<float(std::size_t)>& expected,
             const std::function<ncclResult_t()>& call) {
    const Cuda& cuda = gpu_->cuda;
    ++calls_;
    std::vector<float> input(kRanks * kCounts.back());
    for (std::size_t at = 0; at < input.size(); ++at) input[at] = value(rank_, at);
    std::vector<float> output(output_count);
    const std::size_t output_size = std::span(output).size_bytes();
    cuda.check(cuda.cuMemcpyHtoD_v2(gpu_->input, input.data(), std::span(input).size_bytes()),
               "cuMemcpyHtoD");
    cuda.check(cuda.cuMemcpyHtoD_v2(gpu_->output, output.data(), output_size), "cuMemcpyHtoD");
    nccl_->check(call(), name);
    wait(name);
    cuda.check(cuda.cuMemcpyDtoH_v2(output.data(), gpu_->output, output_size), "cuMemcpyDtoH");
    for (std::size_t at = 0; at < output_count; ++at) {
      if (output[at] == expected(at)) continue;
      throw std::runtime_error(fmt::format("{}: element {} of {} is {}, and should be {}", name, at,
                                           output_count, output[at], expected(at)));
    }
  }

  // After an error in the plugin the stream never ends, and only the communicator tells of it.
  void wait(const char* name) const {
    CUresult state = CUDA_SUCCESS;
    while ((state = gpu_->cuda.cuStreamQuery(gpu_->stream)) == CUDA_ERROR_NOT_READY) {
      ncclResult_t failure = ncclSuccess;
      nccl_->check(nccl_->ncclCommGetAsyncError(comm_, &failure), "ncclCommGetAsyncError");
      nccl_->check(failure, name);
      pause();
    }
    gpu_->cuda.check(state, name);
  }

  const Gpu* gpu_;
  const Nccl* nccl_;
  int rank_;
  ncclComm_t comm_ = nullptr;
  std::size_t calls_ = 0;
};

void run(std::span<char*> arguments) {
  const Gpu gpu;
  const Nccl nccl = load_nccl();
  int version = 0;
  nccl.check(nccl.ncclGetVersion(&version), "ncclGetVersion");
  const std::string release =
      fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  if (version < NCCL_VERSION(2, 24, 0)) {
    throw std::runtime_error(release + " is too old: NCCL_ALGO names collectives from 2.24");
  }
  if (arguments.empty()) return fmt::print("{} on {}\n", release, gpu.name.data());

  // NCCL unloads the plugin with its last communicator, and the second must find it again.
  for (const char* id_file : {"/first-id", "/second-id"}) {
    Communicator communicator(gpu, nccl, std::stoi(arguments.front()),
                              arguments.back() + std::string(id_file));
    for (const std::size_t count : kCounts) communicator.check_all(count);
    communicator.destroy();
  }
}

}  // namespace
}  // namespace sharp::test

int main(int argc, char** argv) try {
  sharp::test::run(std::span(argv, static_cast<std::size_t>(argc)).subspan(1));
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "gpu-nccl: %s\n", error.what()));
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(1);  // CUDA's own clean-up would wait for a kernel that never ends.
}
