// Runs tests on every rank. A failure on one rank ends the job, since the others may be waiting for it.
#include <cstdio>
#include <cstdlib>

#include "comm/cores.hpp"
#include "comm/mpi.hpp"
#include "comm/session.hpp"
#include "device/device.hpp"
#include "diagnostics/placement.hpp"
#include "kernels/runtime.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

const Communicator* the_world = nullptr;
Device the_device;
Path scratch_root;

constexpr int kSkippedStatus = 77;  // SKIP_RETURN_CODE in tests/CMakeLists.txt

/// Collective. NCCL refuses two ranks on one GPU.
bool gpus_suffice() {
  try {
    require_own_gpus(gather_places(world(), device()));
    return true;
  } catch (const InputError& error) {
    if (world().is_root()) std::printf("Skipped, as there are too few GPUs: %s\n", error.what());
    return false;
  }
}

class AbortOnFailure final : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::fflush(stdout);
    std::fprintf(stderr, "rank %d failed at %s:%d\n%s\n", world().rank(),
                 result.file_name() != nullptr ? result.file_name() : "?", result.line_number(), result.message());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
};

}  // namespace

const Communicator& world() { return *the_world; }

const Device& device() { return the_device; }

bool on_real_gpu() {
#ifdef THRONG_CUDA
  return true;
#else
  return false;
#endif
}

Path scratch_folder() {
  static int made = 0;
  Path folder = scratch_root / std::to_string(made++);
  world().agree_on_root([&] { std::filesystem::create_directories(folder); });
  return folder;
}

}  // namespace throng::test

int main(int argc, char** argv) {
  using namespace throng;
  const Session session;
  const Communicator world = Communicator::world();
  const Communicator node = world.node();
  test::the_world = &world;
  test::the_device = open_device(node.rank(), cores_of_rank(node));
  if (!test::gpus_suffice()) return test::kSkippedStatus;
  const kernels::Runtime runtime(test::the_device);
  std::string folder = (std::filesystem::temp_directory_path() / "throng-test-XXXXXX").string();
  world.agree_on_root([&] { require(mkdtemp(folder.data()) != nullptr, "a temporary folder can be made"); });
  test::scratch_root = world.broadcast(folder);

  testing::InitGoogleTest(&argc, argv);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (!world.is_root()) delete listeners.Release(listeners.default_result_printer());
  if (world.size() > 1) listeners.Append(new test::AbortOnFailure);
  const int status = RUN_ALL_TESTS();
  world.barrier();
  if (world.is_root()) std::filesystem::remove_all(test::scratch_root);
  return status;
}
