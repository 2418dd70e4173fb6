// Which devices the plugin lists, and which RDMA ports each of them uses.

#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>

#include "connections.hpp"
#include "model.hpp"
#include "nccl/name_filter.hpp"
#include "support/catch.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

using DeviceNames = std::vector<std::string>;

// Moves the process to a host of its own. Its interfaces are real, and its sysfs is made up, to
// describe hardware that this machine lacks.
class MadeUpHost {
 public:
  MadeUpHost() {
    expect(::unshare(CLONE_NEWNET | CLONE_NEWNS) == 0 &&
               ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
               ::mount("none", "/sys/class", "tmpfs", 0, nullptr) == 0,
           "the namespaces could not be made");
    set_variable("FI_SHARP_IFACE", "");
    set_variable("FI_SHARP_PEER_PROVIDER", "tcp");
    run("ip link set lo up");
  }

  void add_virtual(const std::string& name) {
    const std::string number = std::to_string(++interfaces_);
    run("ip link add " + name + " up type veth peer name end" + number + " && ip link set end" +
        number + " addrgenmode none up && ip address add 10.0." + number + ".1/24 dev " + name +
        " && until ip link show " + name + " | grep -q 'state UP'; do sleep 0.05; done");
    std::filesystem::create_directories("/sys/class/net/" + name);
  }

  void add_real(const std::string& name, int megabits) {
    add_virtual(name);
    std::filesystem::create_directory("/sys/class/net/" + name + "/device");
    std::ofstream("/sys/class/net/" + name + "/speed") << megabits;
  }

  void add_bond(const std::string& name, int megabits) {
    add_virtual(name);
    std::filesystem::create_directories("/sys/class/net/member/device");
    std::filesystem::create_directory("/sys/class/net/" + name + "/lower_member");
    std::ofstream("/sys/class/net/" + name + "/speed") << megabits;
  }

  static void add_link_local(const std::string& name) {
    run("ip link add " + name +
        " up type veth peer name end0 && ip link set end0 addrgenmode none up && ip address add "
        "fe80::1/64 nodad dev " +
        name);
  }

  static void add_rdma_port(const std::string& device, int number, const char* state) {
    const std::string port = "/sys/class/infiniband/" + device + "/ports/" + std::to_string(number);
    std::filesystem::create_directories(port);
    std::ofstream(port + "/state") << state;
  }

 private:
  static void run(const std::string& command) {
    // NOLINTNEXTLINE(cert-env33-c, concurrency-mt-unsafe, bugprone-command-processor)
    expect(std::system(command.c_str()) == 0, command);
  }

  int interfaces_ = 0;
};

void expect_devices(const Plugin& plugin, const DeviceNames& names) {
  expect(std::ranges::is_permutation(plugin.devices, names), "other devices: " + whole_log());
}

TEST_CASE("lists of hardware are read as NCCL reads them") {
  const auto admitted = [](const char* value) {
    std::string names;
    for (const auto& [name, port] : {std::pair("mlx5_1", 1), {"mlx5_1", 2}, {"mlx5_10", 1}}) {
      names += nccl::NameFilter(value).admits(name, port) ? '+' : '-';
    }
    return names;
  };
  CHECK(admitted("") == "+++");
  CHECK(admitted("mlx5_1") == "+++");
  CHECK(admitted("=mlx5_1") == "++-");
  CHECK(admitted("^mlx5_1") == "---");
  CHECK(admitted("^=mlx5_1") == "--+");
  CHECK(admitted("mlx5:1") == "+-+");
  CHECK(admitted("=mlx5_1:2,,mlx5_10,") == "-++");
  CHECK(admitted("^=mlx5_1:2") == "+-+");
  CHECK(admitted("=mlx5_1:2:0:1,mlx5_10::1") == "-++");
  CHECK(admitted("MLX5") == "---");
  CHECK(admitted("^") == "---");
  CHECK(nccl::NameFilter("eth0:1").admits("eth0"));
}

TEST_CASE("extra interfaces on one host do not abort the job", "[.][root]") {
  const std::string setting = GENERATE("", "^docker0,lo");
  CAPTURE(setting);
  NcclJob job(2);
  CHECK(job.run([&](std::size_t rank) {
    MadeUpHost host;
    if (rank == 1) host.add_virtual("docker0");
    if (rank == 1) MadeUpHost::add_link_local("eno1");
    host.add_bond("bond0", 25000);
    if (rank == 1) host.add_virtual("cni0");
    if (rank == 1) host.add_real("eth9", 100000);
    apply_documented_settings();
    set_variable("NCCL_SOCKET_IFNAME", setting);
    Nccl nccl(kNcclReleases.back());
    expect_devices(*Nccl::Communicator(nccl, job, rank).plugin(), {"sharp-bond0"});
  }));
}

TEST_CASE("the settings choose the interfaces", "[.][root]") {
  const auto [setting, own_setting, names] = GENERATE(table<std::string, std::string, DeviceNames>({
      {"", "", {"sharp-eth1"}},
      {"eth1", "", {"sharp-eth1", "sharp-eth10"}},
      {"=eth1,lo", "", {"sharp-eth1", "sharp-lo"}},
      {"^=eth1", "", {"sharp-eth10"}},
      {"^eth,lo", "", {"sharp-docker0"}},
      {"", "^eth1", {"sharp-eth10"}},
      {"nonesuch", "eth10", {"sharp-eth10"}},
  }));
  CAPTURE(setting, own_setting);
  CHECK(NcclJob(1).run([&, variable = setting, own = own_setting, wanted = names](std::size_t) {
    MadeUpHost host;
    for (const char* name : {"docker0", "eth1", "eth10"}) host.add_virtual(name);
    set_variable("NCCL_SOCKET_IFNAME", variable);
    set_variable("FI_SHARP_IFACE", own);
    set_variable("NCCL_IB_HCA", "mlx5");  // It means nothing without RDMA.
    expect_devices(Plugin(12), wanted);
  }));
}

TEST_CASE("a setting that leaves nothing is named, with what there is", "[.][root]") {
  CHECK(NcclJob(1).run([](std::size_t) {
    MadeUpHost host;
    host.add_real("eth0", 1000);
    MadeUpHost::add_rdma_port("mlx5_0", 1, "4: ACTIVE");
    MadeUpHost::add_rdma_port("mlx5_0", 2, "1: DOWN");
    MadeUpHost::add_rdma_port("mlx5_1", 1, "4: ACTIVE");
    const auto start = [] { Plugin{11}; };
    set_variable("NCCL_SOCKET_IFNAME", "=eth");
    expect_failure(start,
                   "NCCL_SOCKET_IFNAME=\"=eth\" leaves none of this host's interfaces: .*eth0");
    set_variable("NCCL_SOCKET_IFNAME", "eth");
    set_variable("NCCL_IB_HCA", "^mlx5_0");
    start();
    expect(whole_log().find("sharp-eth0 at 1000 Mb/s, with the RDMA ports mlx5_1:1\n") !=
               std::string::npos,
           whole_log());
  }));
}

TEST_CASE("on TCP, NCCL_IB_HCA may leave no port", "[.][root]") {
  CHECK(NcclJob(1).run([](std::size_t) {
    MadeUpHost host;
    host.add_real("eth0", 1000);
    MadeUpHost::add_rdma_port("mlx5_0", 1, "4: ACTIVE");
    set_variable("NCCL_IB_HCA", "^mlx5");
    expect_devices(Plugin(12), {"sharp-eth0"});
    expect(whole_log().find("RDMA ports") == std::string::npos, whole_log());
  }));
}

TEST_CASE("on RDMA, an NCCL_IB_HCA that leaves no device is named", "[.][guest]") {
  CHECK(NcclJob(1).run([](std::size_t) {
    set_variable("FI_SHARP_IFACE", "");
    set_variable("NCCL_IB_HCA", "^rxe");
    expect_failure([] { Plugin{11}; }, "NCCL_IB_HCA=.*leaves none .*rxe0.*PEER_PROVIDER=tcp");
  }));
}

// The guest has the RDMA devices rxe0 and rxe1, on the interfaces veth0 and veth1.
TEST_CASE("CollNet's verbs lane keeps to the NIC that NCCL has chosen", "[.][guest]") {
  struct Case {
    std::string variable;
    std::string value;
    std::string inner;
    DeviceNames devices;
  };
  const Case tried =
      GENERATE(Case{"NCCL_SOCKET_IFNAME", "lo", "", {"sharp-rxe0", "sharp-rxe1"}},
               Case{"NCCL_IB_HCA", "^=rxe0:1", "", {"sharp-rxe1"}},
               Case{"NCCL_SOCKET_IFNAME", "veth", "tcp", {"sharp-veth0", "sharp-veth1"}});
  CAPTURE(tried.variable, tried.value);
  NcclJob job(2);
  REQUIRE(job.run([&](std::size_t rank) {
    set_variable("FI_SHARP_IFACE", "");
    set_variable("FI_SHARP_PEER_PROVIDER", tried.inner);
    set_variable(tried.variable, tried.value);
    const Plugin plugin(12);
    expect_devices(plugin, tried.devices);
    const auto device = std::ranges::find(plugin.devices, tried.devices.back());
    void* group =
        connect_group(plugin, job, rank, false, static_cast<int>(device - plugin.devices.begin()));
    std::vector<float> values(1 << 16, 1);
    void* request = nullptr;
    ok(plugin.allreduce(group, values.data(), values.data(), values.size(), nccl::DataType::float32,
                        nccl::ReduceOp::sum, &request));
    plugin.finish_collective(request);
    expect(values == std::vector<float>(values.size(), 2), "an allreduce is wrong");
    job.barrier();
    ok(plugin.collnet.close_group(group));
  }));
  CHECK(summary_of(job.traces())["lanes"]["verbs"]["received"]["bytes"] >= 2 << 18);
  const std::string records = output_of(trace::write_csv, job.traces());
  CHECK(records.find("rxe1:1") != std::string::npos);
  CHECK(records.find("rxe0:1") == std::string::npos);
}

}  // namespace
}  // namespace sharp::test
