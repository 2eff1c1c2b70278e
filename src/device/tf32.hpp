// TF32 is a GPU's fast form of fp32 products and convolutions, from Ampere on: the factors are rounded to 10 bits of
// mantissa, and the sums stay fp32. It is off unless a scope turns it on, and a CPU ignores it.
#pragma once

namespace throng {

/// Sets whether the work that is queued while it exists may use TF32. The setting is the whole process's.
class Tf32Scope {
 public:
  explicit Tf32Scope(bool allowed);
  Tf32Scope(const Tf32Scope&) = delete;
  Tf32Scope& operator=(const Tf32Scope&) = delete;
  ~Tf32Scope();

 private:
  bool products_before_;
  bool convolutions_before_;
};

}  // namespace throng
