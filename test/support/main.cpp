#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

// NOLINTNEXTLINE(*-exception-escape): ending with the exception's text fails the test well enough.
int main(int argc, char** argv) {
  return Catch::Session().run(argc, argv);
}
