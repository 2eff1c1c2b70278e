#include "formats/logs/tensorboard.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <utility>
#include <vector>

#include "formats/bytes/mapped_file.hpp"
#include "formats/bytes/protobuf.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

// The numbers of event.proto's and summary.proto's fields and constants.
// clang-format off
namespace event { enum { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 }; }
namespace summary { enum { kValue = 1, kTag = 1, kSimpleValue = 2 }; }
namespace session_log { enum { kStatus = 1, kStart = 1 }; }
// clang-format on

/// TFRecord's checksum: CRC-32C, rotated and shifted.
uint32_t masked_crc(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1U) * 0x82F63B78U);
  }
  return std::rotr(~crc, 15) + 0xA282EAD8U;
}

double now_s() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

ProtoMessage event_at(int64_t step) {
  return ProtoMessage().real(event::kWallTime, now_s()).integer(event::kStep, step);
}

/// Decodes the step, a varint, from an event that event_at() made.
uint64_t step_of(std::string_view event) {
  constexpr size_t kStepAt = 10;  // after the time and two keys
  uint64_t step = 0;
  for (size_t digit = 0; digit < 9 && kStepAt + digit < event.size(); ++digit) {
    const auto byte = static_cast<uint8_t>(event[kStepAt + digit]);
    step |= uint64_t{byte & 0x7FU} << (7 * digit);
    if (byte < 0x80) break;
  }
  return step;
}

/// Where the last whole record of a step up to `last_step` ends. A file keeps its first record even if all its steps
/// go, since a TensorBoard that is reading a file never gets past its removal.
uint64_t bytes_through_step(const Path& path, int64_t last_step) {
  const MappedFile file(path, "the event file");
  ByteReader in(file.bytes(), path.string());
  uint64_t kept = 0;
  while (in.rest().size() >= 16) {
    const auto size = in.read<uint64_t>();
    in.take(4);
    if (size > in.rest().size() - 4) break;
    const std::string_view event = in.take(size);
    if (in.read<uint32_t>() != masked_crc(event)) break;
    if (kept > 0 && std::cmp_greater(step_of(event), last_step)) break;
    kept = in.position();
  }
  return kept;
}

/// Drops the records after `last_step` from Throng's event files. Returns the time in the newest file's name, or 0.
int64_t trim_event_files(const Path& folder, int64_t last_step) {
  constexpr std::string_view kStem = "events.out.tfevents.";
  int64_t newest = 0;
  for (const Path& path : std::vector<Path>(fs::directory_iterator(folder), {})) {
    const std::string name = path.filename().string();
    if (!name.starts_with(kStem) || !name.ends_with(".throng")) continue;
    int64_t time = 0;
    std::from_chars(name.data() + kStem.size(), name.data() + name.size(), time);
    newest = std::max(newest, time);
    if (const uint64_t kept = bytes_through_step(path, last_step); kept == 0) {
      fs::remove(path);
    } else {
      fs::resize_file(path, kept);
    }
  }
  return newest;
}

}  // namespace

EventLog::EventLog(const Path& folder, int64_t resumed_from) {
  // TensorBoard reads the files in the order of their names, whatever the clocks of the hosts that wrote them.
  const int64_t time = std::max(trim_event_files(folder, resumed_from) + 1, static_cast<int64_t>(now_s()));
  path_ = folder / fmt::format("events.out.tfevents.{:010}.throng", time);
  file_.open(path_, std::ios::binary);
  write_record(event_at(0).text(event::kFileVersion, "brain.Event:2").bytes());
  const ProtoMessage start = ProtoMessage().integer(session_log::kStatus, session_log::kStart);
  write_record(event_at(resumed_from + 1).message(event::kSessionLog, start).bytes());
}

void EventLog::append(int64_t step, const std::map<std::string, float>& scalars) {
  ProtoMessage values;
  for (const auto& [tag, value] : scalars) {
    values.message(summary::kValue, ProtoMessage().text(summary::kTag, tag).real(summary::kSimpleValue, value));
  }
  write_record(event_at(step).message(event::kSummary, values).bytes());
}

void EventLog::write_record(const std::string& event) {
  std::string record;
  append_little_endian<uint64_t>(record, event.size());
  append_little_endian(record, masked_crc(record));
  append_little_endian(record += event, masked_crc(event));
  if (!(file_ << record << std::flush)) {
    throw Error("cannot write {}: {}. Free some space; the same command then resumes.", path_.string(),
                std::strerror(errno));
  }
}

}  // namespace throng
