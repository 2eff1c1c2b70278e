// Reading the JSON members of an archive, where any field may be missing or of another type.
#pragma once

#include <nlohmann/json.hpp>

#include "core/units.hpp"
#include "formats/pt2/archive.hpp"

namespace throng::pt2 {

using Json = nlohmann::json;

constexpr int64_t kMaxJsonBytes = 256 * kMiB;
constexpr int kMaxJsonDepth = 100;

/// Returns read(the member's JSON). `read` takes its fields with at() and get(), whose faults become InputErrors.
template <class Read>
auto read_json(const Archive& archive, const std::string& member, const Read& read) {
  const std::string_view text = archive.bytes(member);
  if (std::ssize(text) > kMaxJsonBytes) {
    archive.fail(fmt::format("{} is larger than the limit of {}", member, format_bytes(kMaxJsonBytes)));
  }
  const auto check_depth = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMaxJsonDepth) archive.fail(member + " is nested too deeply");
    return event != Json::parse_event_t::key || parsed != "stack_trace";  // which is most of a graph's text
  };
  try {
    return read(Json::parse(text, check_depth));
  } catch (const Json::exception& error) {
    archive.fail(fmt::format("in {}, {:.200}", member, error.what()));
  }
}

/// Json::get() would round any number to an integer.
inline int64_t integer(const Json& number) {
  if (number.is_number_unsigned()) return static_cast<int64_t>(number.get_ref<const Json::number_unsigned_t&>());
  return number.get_ref<const Json::number_integer_t&>();
}

inline const std::string& text(const Json& string) { return string.get_ref<const Json::string_t&>(); }
inline const Json::array_t& items(const Json& array) { return array.get_ref<const Json::array_t&>(); }
inline const Json::object_t& fields(const Json& object) { return object.get_ref<const Json::object_t&>(); }

/// Refuses the types that came after bf16, such as the 8-bit floats.
inline ScalarType scalar_type(const Archive& archive, const Json& number) {
  const auto type = static_cast<ScalarType>(integer(number));
  if (type >= ScalarType::kUInt8 && type <= ScalarType::kBFloat16) return type;
  throw InputError("{} has a tensor of the type numbered {}, which Throng does not know. Export the model in float32.",
                   archive.what(), integer(number));
}

/// Refuses sparse tensors.
inline void check_layout(const Archive& archive, const Json& number) {
  constexpr int64_t kStrided = 7;
  if (integer(number) == kStrided) return;
  throw InputError("{} has a sparse tensor, which Throng does not take. Make it dense with to_dense().",
                   archive.what());
}

}  // namespace throng::pt2
