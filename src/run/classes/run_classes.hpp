// A run's classes by their names: where their centres start, and how they follow the names into other data.
#pragma once

#include <optional>
#include <string>

#include "run/classes/class_images.hpp"
#include "run/classes/name_matching.hpp"

namespace throng {

/// Every call is collective, and does nothing about classes if the objective has none. All but save() need the IoQueue
/// to be idle.
class RunClasses {
 public:
  explicit RunClasses(ClassesSetup setup);

  /// Restores the trainer. If the checkpoint is of other data, the classes that it knows by name keep their centres.
  void restore(const CheckpointReader& checkpoint);
  /// Call it once the tower has its weights. It serves head.init unless a head was restored, and gives the classes
  /// that are new either way their centres.
  void start();
  void save(CheckpointWriter& writer, nlohmann::json& header) const;

  /// How many were `kept`, `added` and `dropped`; null unless this job set any centre.
  const nlohmann::json& changes() const { return changes_; }

 private:
  void keep_from_head_init();
  /// Returns why no class can keep its centre; or else nothing, having kept them.
  std::string keep_from(const CheckpointReader& checkpoint);
  void keep_none(int64_t dropped);
  void report(int64_t images_embedded);
  void check_kept(const Path& folder, const KeptImages& images) const;

  ClassesSetup setup_;
  const Deck& deck_;
  const Communicator& world_;
  ClassRows* rows_;
  std::optional<OwnNames> names_;
  bool is_restored_ = false;
  std::optional<MatchedNames> matched_;  ///< between keeping centres and start()
  Path source_;                          ///< the checkpoint that they were kept from
  nlohmann::json changes_;
};

}  // namespace throng
