#include "core/launches.hpp"

#include <atomic>
#include <utility>

namespace throng {
namespace {

thread_local std::function<void(Action)> keep_action;
std::atomic<int64_t> all_launches = 0;

}  // namespace

void outside_graphs(Action action) { keep_action ? keep_action(std::move(action)) : action(); }

CaptureScope::CaptureScope(std::function<void(Action)> keep) { keep_action = std::move(keep); }

CaptureScope::~CaptureScope() { keep_action = nullptr; }

void count_launches(int64_t launches) {
  if (!keep_action) all_launches += launches;
}

int64_t launches_so_far() { return all_launches; }

}  // namespace throng
