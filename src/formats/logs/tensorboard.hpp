// TensorBoard's event files, with no repeated step however often a run is killed and resumed.
#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <string>

#include "core/files.hpp"

namespace throng {

class EventLog {
 public:
  /// Cuts the steps after `resumed_from`, and a record that a kill left unfinished, out of the event files that Throng
  /// wrote in `folder`. Then starts a new one, whose first records tell a running TensorBoard to forget those steps.
  EventLog(const Path& folder, int64_t resumed_from);

  /// Writes one step's values, by tag, and flushes them.
  void append(int64_t step, const std::map<std::string, float>& scalars);

 private:
  void write_record(const std::string& event);

  Path path_;
  std::ofstream file_;
};

}  // namespace throng
