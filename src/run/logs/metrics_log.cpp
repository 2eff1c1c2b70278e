#include "run/logs/metrics_log.hpp"

#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>
#include <string>

#include "core/error.hpp"

namespace throng {
namespace {

/// Where the last whole line of a step up to `step` ends. An unreadable line before that is left as it is.
int64_t bytes_through_step(const Path& path, int64_t step) {
  std::ifstream file(path, std::ios::binary);
  int64_t kept = 0;
  int64_t read = 0;
  for (std::string text; std::getline(file, text) && !file.eof();) {
    read += std::ssize(text) + 1;
    const nlohmann::json line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!line.contains("step") || !line["step"].is_number()) continue;
    if (line["step"] > step) break;
    kept = read;
  }
  // Lines that merely could not be read would be cut off with those after the checkpoint.
  if (!file.is_open() || file.bad()) {
    throw Error("cannot read {}: {}. Check its permissions and its file system.", path.string(), std::strerror(errno));
  }
  return kept;
}

/// Tagged by their keys, as in "seconds/forward". Those at the top go under "train/".
void collect_scalars(const nlohmann::json& object, const std::string& group, std::map<std::string, float>& scalars) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) collect_scalars(value, group + key + "/", scalars);
    if (value.is_number() && key != "step") scalars[(group.empty() ? "train/" : group) + key] = value;
  }
}

}  // namespace

MetricsLog::MetricsLog(const Path& run_folder, int64_t resumed_from)
    : path_(run_folder / kMetricsFile), events_(run_folder, resumed_from) {
  file_.open(path_, std::ios::binary | std::ios::app);
  if (!file_) throw InputError("cannot write {}: {}. Check its permissions.", path_.string(), std::strerror(errno));
  std::filesystem::resize_file(path_, bytes_through_step(path_, resumed_from));
}

void MetricsLog::append(const nlohmann::json& line) {
  file_ << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n" << std::flush;
  if (!file_) {
    throw Error("cannot write {}: {}. Free some space; the same command then resumes.", path_.string(),
                std::strerror(errno));
  }
  std::map<std::string, float> scalars;
  collect_scalars(line, "", scalars);
  events_.append(line.at("step"), scalars);
}

void MetricsLog::extend_last(const nlohmann::json& more) {
  std::string text = read_file(path_, "the metrics");
  const size_t last = text.rfind('\n', text.size() - 2) + 1;
  nlohmann::json line = nlohmann::json::parse(text.substr(last), nullptr, /*allow_exceptions=*/false);
  if (!line.is_object() || line.value("step", nlohmann::json()) != more.at("step")) return append(more);
  for (const auto& [key, value] : more.items()) {
    if (value.is_object() && line[key].is_object()) {
      line[key].update(value);
    } else {
      line[key] = value;
    }
  }
  write_file(path_, text.substr(0, last) + line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  file_ = std::ofstream(path_, std::ios::binary | std::ios::app);
  std::map<std::string, float> scalars;
  collect_scalars(more, "", scalars);
  events_.append(more.at("step"), scalars);
}

}  // namespace throng
