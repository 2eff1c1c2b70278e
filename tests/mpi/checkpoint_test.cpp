// The checkpoint file, and the run folder that keeps and resumes it.
#include <algorithm>
#include <fstream>
#include <numeric>

#include "run/checkpoints/run_folder.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;
using test::fails_with;
using test::world;
using testing::ElementsAre;

constexpr int64_t kMark = 0x5468726f6e670000;  // easy to find among a file's bytes

void write_counting(CheckpointWriter& writer, int64_t rows, int64_t columns, Range mine, int64_t first = kMark) {
  const auto fill = [=](Range part, Buffer slab) {
    EXPECT_LE(slab.bytes(), kCheckpointSlabBytes);
    std::iota(slab.as<int64_t>(), slab.as<int64_t>() + slab.size(), first + part.begin * columns);
  };
  writer.add({"head/centres", DType::kInt64, {rows, columns}, mine, fill});
}

Range my_rows(int64_t rows) { return Partition(rows, world().size())[world().rank()]; }

void edit_file(const Path& path, const std::function<void(std::string&)>& edit) {
  world().barrier();
  world().agree_on_root([&] {
    std::string bytes = read_file(path, "a checkpoint");
    edit(bytes);
    write_file(path, bytes);
  });
}

void flip_a_value(std::string& bytes) { bytes.at(bytes.find("gnorhT")) ^= 1; }
void alter_the_header(std::string& bytes) { bytes.at(bytes.find("\"cursor\"") + 1) = 'C'; }
void cut_short(std::string& bytes) { bytes.resize(bytes.size() / 2); }
void empty_it(std::string& bytes) { bytes.clear(); }

TEST(CheckpointFile, IsWrittenInSlabsAndReadUnderAnotherPartition) {
  const Path path = test::scratch_folder() / "c.h5";
  constexpr int64_t kColumns = 512;
  constexpr int64_t kRows = kCheckpointSlabBytes / 8 / kColumns + 9;
  // Rank 0 needs two slabs, and every other rank one.
  const int64_t split = kRows - world().size() + 1;
  const Range mine = world().is_root() ? Range{0, split} : Range{-1, 0}.shifted(split + world().rank());
  CheckpointWriter writer(world(), path);
  write_counting(writer, kRows, kColumns, mine);
  writer.commit({{"note", world().rank()}});

  const CheckpointReader reader(path);
  EXPECT_EQ(reader.header().at("note"), 0);
  EXPECT_THAT(reader.shape("head/centres"), ElementsAre(kRows, kColumns));
  const uint64_t part = reader.read("head/centres", my_rows(kRows), [&](Range rows, Buffer slab) {
    for (int64_t row = 0; row < rows.size(); ++row)
      ASSERT_EQ(slab.as<int64_t>()[row * kColumns], kMark + (rows.begin + row) * kColumns);
  });
  const std::vector<uint64_t> parts = world().all_gather(part);
  const uint64_t sum = std::reduce(parts.begin(), parts.end());
  EXPECT_NO_THROW(reader.verify("head/centres", sum));
  EXPECT_THAT([&] { reader.verify("head/centres", sum + 1); }, fails_with("damaged", "head/centres"));
  EXPECT_FALSE(fs::exists(partial_path(path)));
}

TEST(CheckpointFile, KeepsScalarsEmptyArraysAndBFloat16) {
  const Path path = test::scratch_folder() / "c.h5";
  const Range one{0, world().is_root() ? 1 : 0};
  CheckpointWriter writer(world(), path);
  writer.add({"scalar", DType::kFloat64, {}, one, [](Range, Buffer slab) { *slab.as<double>() = 0.25; }});
  writer.add(
      {"half", DType::kBFloat16, {1}, one, [](Range, Buffer slab) { *slab.as<BFloat16>() = narrow<BFloat16>(3); }});
  writer.add({"none", DType::kFloat32, {0, 4}});
  writer.commit({});

  const CheckpointReader reader(path);
  EXPECT_THAT(reader.names(), ElementsAre("half", "none", "scalar"));
  const std::vector<double> scalar(1);
  const std::vector<BFloat16> half(1);
  reader.read_whole("scalar", host_buffer(scalar));
  reader.read_whole("half", host_buffer(half));
  reader.read_whole("none", {});
  EXPECT_EQ(scalar[0], 0.25);
  EXPECT_EQ(widen(half[0]), 3);
  EXPECT_THAT([&] { reader.read_whole("half", host_buffer(scalar)); }, fails_with("another size or type"));
  EXPECT_THAT([&] { reader.read_whole("absent", host_buffer(scalar)); }, fails_with("no array \"absent\""));
}

TEST(CheckpointFile, IsNotCommittedIfAWriteWasSilentlyLost) {
  const Path path = test::scratch_folder() / "c.h5";
  CheckpointWriter writer(world(), path);
  const Range one{0, world().is_root() ? 1 : 0};
  write_counting(writer, 1, 2, one);
  const auto undo_the_first = [&](Range, Buffer) {
    EXPECT_FALSE(fs::exists(path));
    const size_t at = read_file(partial_path(path), "a checkpoint").find("gnorhT");
    std::fstream(partial_path(path)).seekp(static_cast<std::streamoff>(at)).put('\0');
  };
  writer.add({"second", DType::kUInt8, {1}, one, undo_the_first});
  EXPECT_THAT([&] { writer.commit({}); }, fails_with<AgreedError>("does not read back", "space"));
  EXPECT_FALSE(fs::exists(path));
}

TEST(CheckpointFile, HoldsWhatWasCopiedAndNotWhatCameLater) {
  const Path path = test::scratch_folder() / "c.h5";
  std::vector<int32_t> state{0, 1, 2, 3, 4, 5, 6};
  CheckpointWriter writer(world(), path);
  const auto fill = [&](Range rows, Buffer slab) { std::copy_n(&state[rows.begin], rows.size(), slab.as<int32_t>()); };
  const auto negate = [](const Buffer& slab) {
    for (int32_t& value : std::span(slab.as<int32_t>(), slab.size())) value = -value;
  };
  writer.add({"state", DType::kInt32, {7}, my_rows(7), fill, negate});
  const std::vector<std::byte> memory(writer.copy_bytes());
  writer.copy_to(host_buffer(memory));
  state.assign(7, 9);
  writer.commit({});
  CheckpointReader(path).read_whole("state", host_buffer(state));
  EXPECT_THAT(state, ElementsAre(0, -1, -2, -3, -4, -5, -6));
}

class RunFolderTest : public testing::Test {
 protected:
  /// Starts a job, as `throng train` does, and returns the step that it resumes from.
  int64_t start(std::vector<std::string> overrides = {}, bool accept_changes = false) {
    job.reset();
    overrides.push_back("output=" + folder.string());
    job.emplace(parse_deck("data.train = 'faces'\ntrain.batch = 10", "test.toml", overrides), data, world(), io,
                accept_changes);
    const auto restore = [&](const CheckpointReader& reader) {
      world().agree([&] { reader.read_whole("head/centres", host_buffer(restored)); });
    };
    return job->resume(restore, {.terms = {"set"}});
  }

  void save(int64_t step, std::optional<double> score = {}) {
    if (score && world().is_root()) job->best().offer(WeightsKind::kTrained, step, {{"set", *score}});
    job->save(step, [&](CheckpointWriter& writer, nlohmann::json&) {
      write_counting(writer, 3, 2, my_rows(3), kMark + step);
    });
    job->collect_save(/*wait=*/true);
    world().barrier();  // rank 0 links and prunes on its own
  }

  std::vector<int64_t> steps() const {
    std::vector<int64_t> found;
    for (const Path& path : list_checkpoints(folder)) found.push_back(checkpoint_step(path));
    world().barrier();
    return found;
  }

  Path folder = test::scratch_folder();
  DataIdentity data{"abc", 45, 3};
  std::vector<int64_t> restored = std::vector<int64_t>(6);
  IoQueue io;
  std::optional<RunFolder> job;
};

TEST_F(RunFolderTest, ResumesFromTheNewestAndClearsAnUnfinishedOne) {
  EXPECT_EQ(start(), 0);
  save(2);
  save(6);
  const Path unfinished = partial_path(checkpoint_path(folder, 7));
  world().agree_on_root([&] { write_file(unfinished, "half"); });
  EXPECT_EQ(start({"train.max_steps=9", "layout.head_ranks=1", "checkpoint.keep=1", "data.train=moved"}), 6);
  EXPECT_EQ(restored[0], kMark + 6);
  EXPECT_FALSE(fs::exists(unfinished));
  EXPECT_EQ(CheckpointReader(checkpoint_path(folder, 6)).header().at("cursor").dump(), R"({"epoch":1,"samples":20})");
  EXPECT_EQ(load_deck(folder / "resolved.toml").train.max_steps, 9);
}

TEST_F(RunFolderTest, KeepsTheLastFewAndTheBestAcrossAResume) {
  start({"checkpoint.keep=2"});
  save(1, 0.5);
  save(2, 0.9);
  save(3, 0.7);
  start({"checkpoint.keep=2"});
  job->save_in_background(/*bytes=*/0);
  save(4, 0.8);
  save(5);
  EXPECT_EQ(fs::read_symlink(folder / "best.h5"), "checkpoint-00000002.h5");
  EXPECT_THAT(steps(), ElementsAre(5, 4, 2));
  save(6, 0.95);
  EXPECT_EQ(fs::read_symlink(folder / "best.h5"), "checkpoint-00000006.h5");
  EXPECT_THAT(steps(), ElementsAre(6, 5));
}

TEST_F(RunFolderTest, FallsBackPastEveryKindOfDamage) {
  start();
  save(1);
  for (const auto damage : {flip_a_value, alter_the_header, cut_short, empty_it}) {
    save(2);
    edit_file(checkpoint_path(folder, 2), damage);
    EXPECT_EQ(start(), 1);
    EXPECT_EQ(restored[0], kMark + 1);
    EXPECT_TRUE(fs::exists(folder / "checkpoint-00000002.h5.damaged"));
    EXPECT_THAT(steps(), ElementsAre(1));
  }
}

TEST_F(RunFolderTest, NeverStartsAfreshOverDamagedCheckpoints) {
  start();
  save(1);
  edit_file(checkpoint_path(folder, 1), flip_a_value);
  EXPECT_THAT([&] { start(); }, fails_with<AgreedError>("no checkpoint", "fails its checksum"));
  EXPECT_THAT(steps(), ElementsAre(1));
}

TEST_F(RunFolderTest, DoesNotTakeAWholeCheckpointThatDoesNotSuitForDamage) {
  start();
  save(1);
  job->save(2, [](CheckpointWriter& writer, nlohmann::json&) { write_counting(writer, 4, 2, my_rows(4)); });
  EXPECT_THAT([&] { start(); }, fails_with<AgreedError>("another recipe", "is whole"));
  EXPECT_THAT(steps(), ElementsAre(2, 1));
}

TEST_F(RunFolderTest, DoesNotTakeANewerFormatForDamage) {
  start();
  save(1);
  world().agree_on_root(
      [&] { h5::File::create(checkpoint_path(folder, 2)).set_attribute("version", kCheckpointVersion + 1); });
  EXPECT_THAT([&] { start(); }, fails_with<AgreedError>("Use a newer Throng"));
  EXPECT_THAT(steps(), ElementsAre(2, 1));
}

TEST_F(RunFolderTest, RefusesAnotherRunByNameUnlessAsked) {
  start();
  save(1);
  EXPECT_THAT([&] { start({"optimizer.lr=0.2"}); },
              fails_with<AgreedError>("optimizer.lr was 0.1 and is now 0.2", "--accept-changes"));
  EXPECT_EQ(load_deck(folder / "resolved.toml").optimizer.lr, 0.1);
  data.fingerprint = "xyz";
  EXPECT_THAT([&] { start(); }, fails_with<AgreedError>("fingerprint was abc and is now xyz"));
  data.classes = 4;
  EXPECT_THAT([&] { start(); }, fails_with<AgreedError>("had 3 classes and now has 4"));
  EXPECT_EQ(start({"optimizer.lr=0.2"}, /*accept_changes=*/true), 1);
  save(2);
  EXPECT_EQ(start({"optimizer.lr=0.2"}), 2);
}

TEST_F(RunFolderTest, LeavesAnotherProgramsMetricsAlone) {
  world().agree_on_root([&] { write_file(folder / "metrics.jsonl", "{}\n"); });
  EXPECT_THAT([&] { start(); }, fails_with<AgreedError>("metrics.jsonl", "would be overwritten"));
}

}  // namespace
}  // namespace throng
