#include "device/step_graphs.hpp"

#include <exception>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "device/gpu.hpp"

namespace throng {

StepGraphs::StepGraphs(const Device& device, bool enabled) : enabled_(enabled && device.space == Space::kCuda) {}

StepGraphs::~StepGraphs() = default;

void StepGraphs::begin_step(bool is_usual) {
  is_usual_step_ = is_usual;
  if (!is_usual) release();  // or the plain step would need the activations' memory a second time
}

void StepGraphs::run(Part part, const std::function<void()>& launch) {
  Recording& recording = recordings_.at(part);
  if (!enabled_ || !is_usual_step_ || !std::exchange(recording.has_run_plainly, true)) return launch();
  if (recording.actions.empty()) {
    try {
      recording.actions = capture(launch);
    } catch (const std::exception& error) {
      log_from_any_rank(
          fmt::format("warning: a rank on {} cannot capture its step as graphs ({}), and goes on without "
                      "them, which is slower. train.graphs = false leaves out the attempt.",
                      host_name(), message_of(error)));
      enabled_ = false;
      release();
      return launch();  // a capture runs nothing, so nothing is done twice
    }
  }
  for (const Action& action : recording.actions) {
    action();
    beat();
  }
}

std::vector<Action> StepGraphs::capture(const std::function<void()>& launch) {
  if (capturer_ == nullptr) capturer_ = gpu::make_capturer();
  std::vector<Action> actions;
  bool is_capturing = false;
  const auto begin_graph = [&] {
    capturer_->begin();
    is_capturing = true;
  };
  const auto end_graph = [&] {
    is_capturing = false;
    const gpu::Graph graph = capturer_->end();
    if (graph.launches == 0) return;
    actions.emplace_back([graph] {
      graph.replay();
      count_launches(graph.launches);
    });
  };
  const CaptureScope scope([&](Action action) {
    end_graph();
    actions.push_back(std::move(action));
    begin_graph();
  });

  begin_graph();
  try {
    launch();
  } catch (...) {
    if (is_capturing) end_graph();
    throw;
  }
  end_graph();
  return actions;
}

void StepGraphs::release() {
  recordings_ = {};
  capturer_.reset();
}

}  // namespace throng
