#include "lane/verbs/other_fabrics.hpp"

#include <string>

#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace sharp::test {
namespace {

TEST_CASE("under an owner, the verbs lane leaves other fabrics to it", "[owner]") {
  namespace fs = std::filesystem;
  const Scratch scratch;
  const fs::path classes = scratch.path();
  const auto add_device = [&](const char* name, const std::string& driver) {
    const fs::path device = classes / "infiniband" / name / "device";
    fs::create_directories(device);
    fs::create_directory_symlink("../../bus/pci/drivers/" + driver, device / "driver");
  };
  const auto why_off = [&](verbs::Use use) -> std::string {
    try {
      verbs::check_use(use, classes);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };

  CHECK(why_off(verbs::Use::if_fastest) == "there is no RDMA device");
  add_device("mlx5_0", "mlx5_core");
  CHECK(why_off(verbs::Use::if_fastest).empty());
  CHECK(why_off(verbs::Use::never) == "all members are on one host");
  add_device("opap0", "hfi1");
  CHECK(why_off(verbs::Use::if_fastest).ends_with("hfi1"));
  fs::create_directories(classes / "cxi/cxi0");
  CHECK(why_off(verbs::Use::if_fastest).ends_with("cxi"));
  CHECK(why_off(verbs::Use::always).empty());
}

}  // namespace
}  // namespace sharp::test
