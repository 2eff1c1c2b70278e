#include <fstream>

#include "formats/logs/tensorboard.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

namespace fs = std::filesystem;

/// In the order in which TensorBoard reads them.
std::vector<Path> event_files(const Path& folder) {
  std::vector<Path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  return files;
}

TEST(EventLog, CutsLaterStepsAndUnfinishedRecordsOnResume) {
  const Path folder = scratch_folder();
  std::string through_200;
  {
    EventLog log(folder, 0);
    log.append(100, {{"loss", 1}});
    log.append(200, {{"loss", 2}});
    through_200 = read_file(event_files(folder).at(0), "events");
    log.append(300, {{"loss", 3}});
  }
  const Path first = event_files(folder).at(0);
  const std::string whole = read_file(first, "events");
  for (size_t size = through_200.size(); size <= whole.size(); ++size) {
    std::ofstream(first, std::ios::binary) << whole.substr(0, size);
    EventLog(folder, size == whole.size() ? 299 : 300).append(301, {{"loss", 4}});
    ASSERT_EQ(read_file(first, "events"), through_200) << size;
    ASSERT_EQ(event_files(folder).size(), 2 + size - through_200.size()) << "no file is removed under a reader";
    ASSERT_EQ(event_files(folder).at(0), first);
  }
}

TEST(EventLog, LeavesOtherProgramsFilesAlone) {
  const Path folder = scratch_folder();
  write_file(folder / "events.out.tfevents.1.node07", "theirs");
  const EventLog log(folder, 0);
  EXPECT_EQ(read_file(folder / "events.out.tfevents.1.node07", "events"), "theirs");
}

}  // namespace
}  // namespace throng::test
