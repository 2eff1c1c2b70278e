// libFuzzer's entry to the parsers. docs/architecture.md says how to build and run it.
#include <unistd.h>

#include "parsers.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const throng::Path kScratch = std::filesystem::temp_directory_path() / fmt::format("throng-fuzz-{}", getpid());
  throng::test::parse_as_everything({data, size}, kScratch);
  return 0;
}
