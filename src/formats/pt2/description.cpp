#include "formats/pt2/description.hpp"

#include <algorithm>

#include "formats/pt2/json.hpp"

namespace throng::pt2 {
namespace {

constexpr int64_t kVersion = 1;

std::vector<std::string> colour_orders() { return {"RGB", "BGR"}; }

size_t choice(const Archive& archive, const Json& json, const char* key, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, text(json.at(key)));
  if (found == names.end()) archive.fail(fmt::format("its {} is \"{}\"", key, text(json.at(key))));
  return found - names.begin();
}

Description from_json(const Archive& archive, const Json& json) {
  if (integer(json.at("version")) != kVersion) {
    throw InputError("{} is from a later throng-import. Use the Throng that came with that.", archive.what());
  }
  Description description{
      .name = text(json.at("name")),
      .source = text(json.at("source")),
      .loads_into = text(json.at("loads_into")),
      .framing = {{integer(json.at("input_size").at(0)), integer(json.at("input_size").at(1))},
                  json.at("centre_crop").get<double>(),
                  static_cast<Filter>(choice(archive, json, "filter", filter_names())),
                  static_cast<CropRounding>(choice(archive, json, "crop_rounding", crop_rounding_names()))},
      .bgr = choice(archive, json, "colour_order", colour_orders()) == 1,
      .mean = json.at("mean").get<std::array<double, 3>>(),
      .deviation = json.at("std").get<std::array<double, 3>>()};
  if (const Json names = json.value("text", Json()); !names.is_null()) {
    description.text = {.log_scale = text(names.at("log_scale"))};
    if (!names.at("bias").is_null()) description.text->bias = text(names.at("bias"));
  }
  description.no_decay = json.value("no_decay", std::vector<std::string>());
  const auto is_fraction = [](double value) { return value >= 0 && value <= 1; };
  if (!is_fraction(description.framing.centre_crop) || !std::ranges::all_of(description.mean, is_fraction) ||
      !std::ranges::all_of(description.deviation, [&](double value) { return value > 0 && is_fraction(value); })) {
    archive.fail("its mean, std or centre_crop is outside [0, 1]");
  }
  return description;
}

}  // namespace

std::optional<Description> read_description(const Archive& archive) {
  if (!archive.has(kDescriptionMember)) return std::nullopt;
  return read_json(archive, kDescriptionMember, [&](const Json& json) { return from_json(archive, json); });
}

std::string to_json(const Description& description) {
  const Framing& framing = description.framing;
  Json json{{"version", kVersion},
            {"name", description.name},
            {"source", description.source},
            {"loads_into", description.loads_into},
            {"input_size", {framing.size.height, framing.size.width}},
            {"mean", description.mean},
            {"std", description.deviation},
            {"colour_order", colour_orders()[description.bgr ? 1 : 0]},
            {"filter", filter_names()[static_cast<size_t>(framing.filter)]},
            {"centre_crop", framing.centre_crop},
            {"crop_rounding", crop_rounding_names()[static_cast<size_t>(framing.crop_rounding)]}};
  if (const std::optional<LogitNames>& names = description.text) {
    json["text"] = {{"log_scale", names->log_scale}, {"bias", names->bias ? Json(*names->bias) : Json()}};
  }
  if (!description.no_decay.empty()) json["no_decay"] = description.no_decay;
  return json.dump(1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace throng::pt2
