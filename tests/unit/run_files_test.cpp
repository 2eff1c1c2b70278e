// The lock and the metrics log of a run folder.
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/folder_lock.hpp"
#include "run/logs/metrics_log.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

constexpr LockTimes kBrief{.renew_s = 0.02, .grace_s = 0.1, .lease_s = 0.3};
constexpr LockTimes kEndless{.renew_s = 1e6, .grace_s = 1e6, .lease_s = 1e6};
constexpr const char* kRemoteOwner = "node07 4242 991 another-boot 1 1";

TEST(FolderLock, RefusesASecondJobUntilTheFirstEnds) {
  const Path folder = test::scratch_folder();
  {
    const FolderLock first(folder, kBrief);
    EXPECT_THAT([&] { FolderLock(folder, kBrief); }, test::fails_with("in use", fmt::format("process {}", getpid())));
    first.require_held();
  }
  EXPECT_TRUE(fs::is_empty(folder));
  const FolderLock second(folder, kEndless);
}

TEST(FolderLock, TakesOverAtOnceFromADeadProcessOnThisHost) {
  const Path folder = test::scratch_folder();
  std::string owner;
  {
    const FolderLock lock(folder, kEndless);
    owner = read_file(folder / "lock.1", "the lock");
  }
  const std::string pid = fmt::format(" {} ", getpid());
  write_file(folder / "lock.1", owner.replace(owner.find(pid), pid.size(), " 99999999 "));
  const FolderLock lock(folder, kEndless);
  EXPECT_FALSE(fs::exists(folder / "lock.1"));
  EXPECT_TRUE(fs::exists(folder / "lock.2"));
}

TEST(FolderLock, RefusesAHolderOnAnotherHostThatRenews) {
  const Path folder = test::scratch_folder();
  write_file(folder / "lock.1", kRemoteOwner);
  int renewals = 0;
  const Ticker holder(0.01, [&] { write_file(folder / "lock.1", fmt::format("{} {}", kRemoteOwner, ++renewals)); });
  EXPECT_THAT([&] { FolderLock(folder, {.grace_s = 0.1, .lease_s = 1e6}); },
              test::fails_with("node07", "Slurm job 991"));
}

TEST(FolderLock, RenewsItself) {
  const Path folder = test::scratch_folder();
  const FolderLock lock(folder, kBrief);
  const std::string first = read_file(folder / "lock.1", "the lock");
  for (int look = 0; look < 6000 && read_file(folder / "lock.1", "the lock") == first; ++look) usleep(10000);
  EXPECT_NE(read_file(folder / "lock.1", "the lock"), first);
}

TEST(FolderLock, GivesASilentHoldersFolderToExactlyOneOfManyJobs) {
  for (const char* left_behind : {kRemoteOwner, ""}) {
    const Path folder = test::scratch_folder();
    write_file(folder / "lock.7", left_behind);
    std::vector<std::optional<FolderLock>> locks(6);
    std::atomic<int> refused = 0;
    std::vector<std::jthread> jobs;
    jobs.reserve(locks.size());
    for (std::optional<FolderLock>& lock : locks) {
      jobs.emplace_back([&] {
        try {
          lock.emplace(folder, kBrief);
        } catch (const InputError&) {
          ++refused;
        }
      });
    }
    jobs.clear();
    EXPECT_EQ(refused, 5);
  }
}

TEST(FolderLock, DoesNotHoldACopyOfItsFolder) {
  const Path folder = test::scratch_folder();
  const Path copy = test::scratch_folder();
  const FolderLock lock(folder, kBrief);
  fs::copy(folder, copy);
  EXPECT_NO_THROW(FolderLock(copy, kBrief));
}

TEST(FolderLock, NoticesThatItWasTakenOver) {
  const Path folder = test::scratch_folder();
  const FolderLock lock(folder, kEndless);
  write_file(folder / "lock.2", kRemoteOwner);
  EXPECT_THAT([&] { lock.require_held(); }, test::fails_with<Error>("taken over", "node07"));
}

std::string log_after_resume(const std::string& before, int64_t resumed_from) {
  const Path folder = test::scratch_folder();
  write_file(folder / kMetricsFile, before);
  MetricsLog log(folder, resumed_from);
  log.append({{"step", resumed_from + 1}});
  return read_file(folder / kMetricsFile, "the log");
}

TEST(MetricsLog, DropsTheStepsThatWillBeTrainedAgain) {
  const std::string three = "{\"step\":1}\n{\"step\":2}\n{\"step\":3,\"loss\":9}\n";
  EXPECT_EQ(log_after_resume(three, 2), "{\"step\":1}\n{\"step\":2}\n{\"step\":3}\n");
  EXPECT_EQ(log_after_resume(three, 3), three + "{\"step\":4}\n");
  EXPECT_EQ(log_after_resume(three, 0), "{\"step\":1}\n");
}

TEST(MetricsLog, DropsALineThatWasCutShortButNothingBeforeIt) {
  EXPECT_EQ(log_after_resume("{\"step\":1}\n{\"st", 1), "{\"step\":1}\n{\"step\":2}\n");
  EXPECT_EQ(log_after_resume("a note\n{\"step\":1}\r\n", 1), "a note\n{\"step\":1}\r\n{\"step\":2}\n");
}

TEST(MetricsLog, StaysJsonWhenTheLossIsNotFinite) {
  const Path folder = test::scratch_folder();
  MetricsLog(folder, 0).append({{"loss", NAN}, {"step", 1}});
  EXPECT_EQ(read_file(folder / kMetricsFile, "the log"), "{\"loss\":null,\"step\":1}\n");
}

}  // namespace
}  // namespace throng
