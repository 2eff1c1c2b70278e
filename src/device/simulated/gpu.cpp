// gpu.hpp, for the simulated GPU.
#include "device/gpu.hpp"

#include <cstring>

#include "core/host.hpp"
#include "device/simulated/backend.hpp"
#include "simulator/memory.hpp"
#include "simulator/simulator.hpp"
#include "simulator/staging.hpp"

namespace throng::gpu {
namespace {

using simulator::computing;
using simulator::Event;

std::shared_ptr<void> boxed(Event event) { return std::make_shared<Event>(std::move(event)); }
const Event& unboxed(void* event) { return *static_cast<Event*>(event); }

class SimulatedCapturer final : public Capturer {
 public:
  SimulatedCapturer() = default;
  SimulatedCapturer(const SimulatedCapturer&) = delete;
  SimulatedCapturer& operator=(const SimulatedCapturer&) = delete;
  ~SimulatedCapturer() override { simulator::Memory::instance().drop_graph_memory(); }

  void begin() override { computing().begin_capture(); }

  Graph end() override {
    simulator::Graph graph = computing().end_capture();
    return {graph.launches, [graph] { computing().launch(graph); }};
  }
};

}  // namespace

int visible_gpus() { return 1; }

void* bind(int /*index*/) {
  simulator::open();
  register_simulated_backend();
  return &computing();
}

int adopt_this_thread() { return 0; }

std::string name() { return "a GPU simulated by " + processor_name(); }

bool has_bf16() { return true; }

std::string bus_id() { return {}; }

int reachable_peers() { return 0; }

int64_t peak_bytes() { return simulator::Memory::instance().peak_bytes(); }

int64_t limit_bytes() { return simulator::Memory::instance().limit_bytes(); }

std::shared_ptr<void> allocate_staging(int64_t bytes) { return simulator::allocate_staging(bytes); }

bool is_staging(const Buffer& on_host) { return simulator::is_staging(on_host.data); }

std::shared_ptr<void> record_event() { return boxed(computing().mark()); }

bool has_reached(void* event) { return simulator::has_reached(unboxed(event)); }

void wait_for(void* event) { simulator::reach(unboxed(event)); }

double seconds_between(void* earlier, void* later) {
  return std::chrono::duration<double>(unboxed(later)->reached_at - unboxed(earlier)->reached_at).count();
}

std::shared_ptr<void> upload_beside(const Buffer& from, const Buffer& to) {
  simulator::Stream& stream = simulator::uploading();
  const std::span source(static_cast<std::byte*>(from.data), from.bytes());
  stream.wait_for(computing().mark());
  stream.launch_prepared(simulator::upload(source, [=] { std::memcpy(to.data, source.data(), source.size()); }));
  return boxed(stream.mark());
}

std::unique_ptr<Capturer> make_capturer() { return std::make_unique<SimulatedCapturer>(); }

}  // namespace throng::gpu
