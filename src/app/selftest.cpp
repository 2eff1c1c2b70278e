#include "app/command.hpp"
#include "comm/session.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "diagnostics/conformance.hpp"
#include "diagnostics/io_check.hpp"
#include "diagnostics/kernel_checks.hpp"
#include "diagnostics/network_checks.hpp"
#include "diagnostics/optimiser_checks.hpp"
#include "diagnostics/placement.hpp"
#include "diagnostics/training_checks.hpp"
#include "kernels/runtime.hpp"

namespace throng {
namespace {

constexpr int64_t kIoBytesOfRank = 16 * kMiB;

/// What the checks found, as text and as JSON.
class Report {
 public:
  explicit Report(const Communicator& world) : world_(world) { result_.json["warnings"] = nlohmann::json::array(); }

  void add_places(const std::vector<RankPlace>& places) {
    result_.text += fmt::format("{}; {}\n", kernels::describe(), places.front().device);
    result_.json["kernels"] = kernels::describe();
    for (size_t rank = 0; rank < places.size(); ++rank) {
      const auto& [host, device, threads, cores, gpu] = places[rank];
      nlohmann::json place{{"rank", rank}, {"host", host}, {"device", device}, {"threads", threads}};
      result_.text += fmt::format("rank {}: {}, {} of {} cores", rank, host, threads, cores);
      if (gpu.visible > 0) {
        place["gpu"] = {{"bus_id", gpu.bus_id}, {"visible", gpu.visible}, {"reachable_peers", gpu.reachable_peers}};
      }
      if (!gpu.bus_id.empty()) {  // the simulated GPU is on no bus
        result_.text += fmt::format(", GPU {} (sees {}, reaches {})", gpu.bus_id, gpu.visible, gpu.reachable_peers);
      }
      result_.text += '\n';
      result_.json["placement"].push_back(place);
    }
  }

  /// Collective. A check fails if it does on any rank.
  void add_findings(const char* part, const std::vector<Finding>& findings) {
    for (const Finding& finding : findings) {
      const std::vector<std::string> faults = world_.all_gather(finding.fault);
      const auto first = std::ranges::find_if(faults, [](const std::string& fault) { return !fault.empty(); });
      const bool passed = first == faults.end();
      const std::string fault = passed ? "" : fmt::format("rank {}: {}", first - faults.begin(), *first);
      result_.json["checks"].push_back({{"part", part}, {"name", finding.check}, {"passed", passed}, {"fault", fault}});
      result_.text += fmt::format("{:<7}{:<12} {}{}\n", passed ? "ok" : "FAILED", part, finding.check,
                                  passed ? "" : " (" + fault + ")");
      failures_ += passed ? 0 : 1;
    }
  }

  void add_rate(const char* key, const char* label, std::optional<double> bytes_per_s) {
    result_.json["bytes_per_s"][key] = bytes_per_s ? nlohmann::json(*bytes_per_s) : nlohmann::json();
    if (bytes_per_s) result_.text += fmt::format("{}: {:.2f} GB/s\n", label, *bytes_per_s / 1e9);
  }

  void warn(const std::string& warning) {
    log_warning("{}", warning);
    result_.json["warnings"].push_back(warning);
  }

  Result finish() {
    const size_t checks = result_.json["checks"].size();
    result_.json["passed"] = failures_ == 0;
    result_.text += fmt::format("{} of {} checks passed.", checks - failures_, checks);
    if (failures_ > 0) {
      log_info("error: {} of {} checks failed. Do not train on this set-up until they pass.", failures_, checks);
      result_.status = ExitStatus::kFailure;
    }
    return result_;
  }

 private:
  const Communicator& world_;
  Result result_;
  size_t failures_ = 0;
};

/// Says what comes next, so that the log of a job that hangs shows where.
void announce(const char* phase) {
  enter_phase(phase);
  log_info("selftest: {}", phase);
}

class Selftest final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--folder", folder_, "Where to try I/O and a checkpoint: on the file system that runs will use")
        .path();
  }

  Result run(const Context& context) override {
    const Communicator& world = context.world;
    const Device& device = context.device;
    Report report(world);
    const std::vector<RankPlace> places = gather_places(world, device);
    report.add_places(places);

    announce("collective I/O");
    IoFindings io;
    const Communicator io_ranks = world.duplicate();
    context.io.run("collective I/O", [&] { io = check_collective_io(io_ranks, folder_, kIoBytesOfRank); });
    report.add_findings("I/O", {{"collective write and read", io.fault}});

    announce("collectives");
    const BackEnd back_end{device, [&](const Communicator& ranks) { return make_collectives(ranks, device); }};
    report.add_findings("collectives", check_collectives(world, back_end));

    announce("kernels");
    const bool all_take_bf16 = world.all_reduce(takes_bf16(device) ? 1 : 0, Reduction::kMin) == 1;
    report.add_findings("kernels", check_kernels(world, device, all_take_bf16));

    announce("networks");
    report.add_findings("networks", check_networks(device, all_take_bf16));

    announce("optimisers");
    report.add_findings("optimisers", check_optimisers(device));

    announce("checkpoint");
    report.add_findings("checkpoint", check_checkpoint(world, device, folder_));

    if (device.space == Space::kCuda) {
      announce("graphs");
      const GraphFindings graphs = check_graphs(world, device);
      report.add_findings("graphs", graphs.findings);
      if (!graphs.all_replayed) report.warn("a step could not be captured as graphs, so training will be slower.");
    }

    announce("bandwidth");
    // NVLink needs a large buffer to show its rate. The simulated GPU has no rate to show.
    const int64_t link_bytes = (device.space == Space::kCuda ? 256 : 16) * kMiB;
    const LinkRates rates = kind_of(device) == "simulated" ? LinkRates{} : measure_links(world, device, link_bytes);
    report.add_rate("within_host", "all-reduce within a host", rates.within_host);
    report.add_rate("between_hosts", "all-reduce between hosts", rates.between_hosts);
    report.add_rate("write", "collective write", io.written_bytes_per_s);
    report.add_rate("read", "collective read, perhaps cached", io.read_bytes_per_s);

    for (const std::string& warning : placement_warnings(places, rates)) report.warn(warning);
    if (!mpi_allows_threads())
      report.warn("this MPI lacks MPI_THREAD_MULTIPLE, so reading will not overlap computing.");
    return report.finish();
  }

 private:
  std::string folder_ = ".";
};

const Registration<Selftest> kSelftest({"selftest", "Check collectives, kernels, training and I/O on this allocation",
                                        "srun throng selftest --folder $SCRATCH"});

}  // namespace
}  // namespace throng
