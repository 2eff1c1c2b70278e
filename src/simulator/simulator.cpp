#include "simulator/simulator.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "simulator/memory.hpp"
#include "simulator/stream.hpp"

namespace throng::simulator {
namespace {

std::atomic<bool> opened = false;

}  // namespace

bool is_chosen() {
  const char* choice = std::getenv("THRONG_DEVICE");
  return choice != nullptr && std::string_view(choice) == "simulated";
}

void open() {
  Memory::instance();
  opened = true;
}

bool is_open() { return opened; }

Scope::Scope() : was_open_(is_open()) { open(); }

Scope::~Scope() {
  reset_streams();
  opened = was_open_;
}

void* allocate(int64_t bytes) {
  return Memory::instance().allocate(computing().is_capturing() ? Region::kGraphs : Region::kDevice, bytes);
}

void release(void* memory) { Memory::instance().release(memory); }

void launch(std::function<void()> kernel) { computing().launch(std::move(kernel)); }

void copy_now(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) computing().run_now([=] { std::memcpy(to, from, bytes); });
}

}  // namespace throng::simulator
