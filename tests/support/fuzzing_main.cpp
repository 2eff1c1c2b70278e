// libFuzzer's entry to the parsers. docs/architecture.md says how to build and run it.
#include <unistd.h>

#include "parsers.hpp"
#include "programs.hpp"

namespace {

/// JSON stands for one member of a .pt2, since no change to a whole file would pass its checksums.
void parse_as_program(std::string_view bytes) {
  const auto attempt = [](std::string_view zip) {
    try {
      throng::test::read_program(zip);
    } catch (const throng::InputError&) {
      return;
    }
  };
  if (!bytes.starts_with('{')) return attempt(bytes);
  for (const char* member : throng::test::kJsonMembers) attempt(throng::test::golden_program_with(member, bytes));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const throng::Path kScratch = std::filesystem::temp_directory_path() / fmt::format("throng-fuzz-{}", getpid());
  throng::test::parse_as_everything({data, size}, kScratch);
  parse_as_program({data, size});
  return 0;
}
