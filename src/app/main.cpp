#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "app/command_line.hpp"
#include "comm/cores.hpp"
#include "comm/session.hpp"
#include "comm/signals.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "device/device.hpp"
#include "device/quick_exit.hpp"
#include "diagnostics/placement.hpp"
#include "kernels/runtime.hpp"

namespace throng {
namespace {

/// On a node without a driver, a CUDA build's launcher (cmake/launcher.sh.in) preloads a stub of it. A command that
/// this process starts, such as a `pipe:` source, may run on a node that has the real one.
void keep_driver_stub_from_children() {
  constexpr const char* kSaved = "THRONG_LD_PRELOAD_BEFORE_STUB";
  const char* before = std::getenv(kSaved);
  if (before == nullptr) return;
  setenv("LD_PRELOAD", before, /*overwrite=*/1);
  unsetenv(kSaved);
}

Result run_command(const RegisteredCommand& chosen, const Communicator& world) {
  const Communicator node = world.node();
  Device device{.threads = cores_of_rank(node)};
  std::optional<kernels::Runtime> kernels;
  if (chosen.info.computes) {
    world.agree([&] { device = open_device(node.rank(), device.threads); });
    if (kind_of(device) == "simulated")
      log_info("Computing on a simulated GPU, as THRONG_DEVICE asks. Its times mean nothing.");
    if (device.space == Space::kCuda) require_own_gpus(gather_places(world, device));
    world.agree([&] { kernels.emplace(device); });
  }
  IoQueue io;
  return chosen.command->run({world, device, io});
}

void print(std::string text) {
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  if (errno == EPIPE) return;  // its reader has gone, which must not hide how the job ended
  throw Error("cannot write the result to standard output. Check the space where it goes.");
}

}  // namespace
}  // namespace throng

// No exception is caught here, on purpose: see comm/failure.hpp.
int main(int argc, char** argv) {
  using namespace throng;
  keep_driver_stub_from_children();
  skip_library_destructors_at_exit();
  catch_stop_signals();  // a signal that the time is nearly up, if it comes during start-up, must not kill a training
                         // job
  const Session session;
  const Communicator world = Communicator::world();
  const Invocation invocation = parse_command_line(argc, argv);
  if (invocation.chosen == nullptr) {
    if (world.is_root()) print(invocation.help);
    return 0;
  }
  if (invocation.chosen->info.name != "train" && invocation.chosen->info.name != "pack") release_stop_signals();
  const Result result = run_command(*invocation.chosen, world);
  if (world.is_root()) {
    print(invocation.json ? result.json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)
                          : printable(result.text));
  }
  return static_cast<int>(result.status);
}
