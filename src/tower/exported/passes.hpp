// The forward and backward passes of an exported model, from Buffers to Buffers. Of two towers, the image side goes
// forward first and backward last, as the order of the entries has it.
#pragma once

#include <functional>
#include <memory>

#include "core/step_values.hpp"
#include "tower/exported/model.hpp"
#include "tower/tower.hpp"

namespace throng::exported {

/// How a model is run.
struct Method {
  Space space = Space::kHost;
  DType type = DType::kFloat32;  ///< of the products
  bool widens_products = false;  ///< see call_widened()
  bool recomputes = false;
  bool fuses = false;  ///< see patterns.hpp
  /// Both branches of a torch.cond run, and none of Throng's kernels, which in a GPU's job cannot reach the host.
  bool is_rehearsal = false;

  auto operator<=>(const Method&) const = default;
};

/// Where the entries lie. In a tower these are its Parameters.
struct Storage {
  struct Place {
    Buffer value;
    Buffer narrowed;  ///< empty if the products read fp32, and for a statistic
    Buffer gradient;  ///< empty in evaluation
  };

  std::vector<Place> places;  ///< [entries]
  Buffer statistics;          ///< holds the values of all statistics
  Buffer batch_statistics;
};

struct Captions {
  Buffer tokens;       ///< [samples, context] int64
  int64_t length = 0;  ///< the text side reads so many of each row
};

/// Its calls are those of a Tower, with the pixels and the captions in place of a batch.
class Passes {
 public:
  struct MicroBatch {
    int64_t index = 0;  ///< in the global batch
    double share = 1;   ///< of the global batch
    int64_t seed = 0;
    const StepValues* step = nullptr;  ///< on the device
    Buffer pixels;
    Captions captions;  ///< read only if the text side trains
  };

  Passes(std::shared_ptr<const Model> model, const ImageInput& image, const Method& method, const Storage& storage);
  ~Passes();

  /// Fewer samples than `padded_to` are followed by blank ones.
  void embed(const Buffer& pixels, const Buffer& embeddings, int64_t padded_to = 0) const;
  void embed_text(const Captions& captions, const Buffer& embeddings, int64_t padded_to = 0) const;
  /// Each micro-batch changes its own copy of the statistics, and adds its share of that to the batch's.
  void forward(const MicroBatch& micro, const Buffer& embeddings);
  void forward_and_forget(const MicroBatch& micro, const Buffer& embeddings);
  /// A side that has nothing to train is not run again, and no pass keeps its activations.
  void forward_again(const MicroBatch& micro);
  void backward(int64_t micro, const Buffer& gradient, const std::function<void(int entry)>& finished);

  /// If set, it is called after each block of any pass.
  std::function<void()> after_block;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

/// A tensor of the state dict that is no entry, as fp32 or int64.
struct FixedTensor {
  std::vector<float> reals;
  std::vector<int64_t> integers;
};

FixedTensor read_fixed_tensor(const pt2::Archive& archive, const std::string& name);

}  // namespace throng::exported
