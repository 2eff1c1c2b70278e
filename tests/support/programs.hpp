// Damaged .pt2 files whose checksums hold, for the seeded tests and the fuzzer. They run from the source folder.
#pragma once

#include "formats/archives/zip_writer.hpp"
#include "tower/exported/model.hpp"

namespace throng::test {

/// What tests/peers/make_program.py wrote.
inline const std::string& golden_program() {
  static const std::string zip = read_file("tests/golden/program.pt2", "the golden program");
  return zip;
}

inline constexpr std::array kJsonMembers{pt2::kMainGraph.graph, pt2::kTrainingGraph.graph, pt2::kWeightIndex,
                                         pt2::kTrainingGraph.constants, pt2::kDescriptionMember};

inline std::string with_member(std::string_view program, const std::string& member, std::string_view content) {
  std::string zip;
  ZipWriter writer(zip);
  for (const auto& [name, stored] : zip_members(program, "the program")) {
    writer.add(name, name.ends_with("/" + member) ? content : stored.bytes);
  }
  writer.close();
  return zip;
}

inline std::string golden_program_with(const std::string& member, std::string_view content) {
  return with_member(golden_program(), member, content);
}

/// What tests/peers/make_two_towers.py wrote.
inline const std::string& golden_two_towers() {
  static const std::string zip = read_file("tests/golden/two_towers.pt2", "the golden model of two towers");
  return zip;
}

/// All that a job does with a file before it runs the graph. It may throw only an InputError.
inline std::shared_ptr<const exported::Model> read_program(std::string_view zip) {
  const pt2::Archive archive(zip, "the model", pt2::Archive::Kind::kWhole);
  return std::make_shared<exported::Model>(pt2::definition_of(archive), "the model", /*keeps_strides=*/false);
}

}  // namespace throng::test
