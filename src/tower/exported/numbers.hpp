// Python's arithmetic, with which a graph computes sizes from the batch's.
#pragma once

#include <string>
#include <vector>

namespace c10 {
struct IValue;
}

namespace throng::exported {

/// `target` is as in "_operator.floordiv".
bool is_number_operator(const std::string& target, size_t operands);

/// `name` is a target's last part. A division by 0 and an overflow are c10::Errors.
c10::IValue compute_number(const std::string& name, const std::vector<c10::IValue>& operands);

}  // namespace throng::exported
