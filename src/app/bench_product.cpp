#include "app/command.hpp"
#include "app/plain_products.hpp"
#include "app/tf32_choice.hpp"
#include "device/tf32.hpp"

namespace throng {
namespace {

class BenchProduct final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--precision", precision_, "Of the factors").one_of(precision_names_with_tf32());
    arguments.add("--steps", steps_, "Products of each shape to time, after one that warms up").at_least(1);
  }

  Result run(const Context& context) override {
    if (precision_ == "tf32" && !all_have_tf32(context, precision_)) precision_ = "fp32";
    const Tf32Scope tf32(precision_ == "tf32");
    const DType type = compute_type(precision_named(precision_of_data(precision_)));
    const auto ranks = make_collectives(context.world, context.device);
    PlainProducts products(context.device, type, kRows, kInner, *ranks);
    for (int64_t step = 0; step < steps_; ++step) products.time_once();
    const double gflops = context.world.all_reduce(products.operations_per_s(), Reduction::kMin) / 1e9;
    return {{{"gflops", gflops}, {"steps", steps_}},
            fmt::format("{:.0f} GFLOP/s in {} on the slowest rank (median of {})", gflops, precision_, steps_)};
  }

 private:
  static constexpr int64_t kRows = 1024;  ///< a batch of embeddings
  static constexpr int64_t kInner = 512;

  std::string precision_ = "bf16";
  int64_t steps_ = 5;
};

const Registration<BenchProduct> kBenchProduct({"bench product",
                                                "Time a plain matrix product, the limit of the other benchmarks",
                                                "throng bench product --precision fp32"});

}  // namespace
}  // namespace throng
