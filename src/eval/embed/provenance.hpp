// What an embedding file records of how it was made. Embeddings of two models can be compared without any error, and
// the scores then mean nothing.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/hdf5.hpp"

namespace throng {

struct Model;

/// All that decides an embedding, apart from the precision.
struct ModelStamp {
  std::string path;     ///< for messages
  std::string weights;  ///< a hash of the values, which a checkpoint and its export share
  std::string input;    ///< the preprocessing, in words
  bool flip = false;
  bool is_text = false;  ///< the rows are captions, of which `input` and `flip` say nothing

  static ModelStamp of(const Model& model, const Path& path, bool flip);
};

/// Completes "A and B were made", as in "with other weights (...)". Empty if the two give the same embeddings.
std::string describe_difference(const ModelStamp& first, const ModelStamp& second);

/// Where images can be found again.
struct ImageOrigin {
  std::vector<std::string> sources;  ///< absolute paths; empty text stands for a command, which is never recorded
  std::string list_root;             ///< of --root, or empty
};

struct Provenance {
  ModelStamp model;
  ImageOrigin images;

  /// As attributes of the root group.
  void write(const h5::File& file) const;
  /// `attribute` gives empty text for one that is missing. Nothing for a file that records no model.
  static std::optional<Provenance> read(const std::function<std::string(const std::string& name)>& attribute);
};

}  // namespace throng
