#pragma once

#include <cstdint>
#include <vector>

#include "ggml/tensor.h"

namespace qwren {

// Some rows of a table, copied unchanged into a table of their own, so that a GPU need not hold the whole of it.
class TableSubset {
 public:
  // Negative ids stay negative.
  TableSubset(const Tensor& table, const std::vector<int32_t>& ids);
  TableSubset(const TableSubset&) = delete;
  TableSubset& operator=(const TableSubset&) = delete;

  // Looking these ids up in this table gives the rows that `ids` give in `table`.
  const Tensor& get_table() const { return table_; }
  const std::vector<int32_t>& get_ids() const { return ids_; }

 private:
  Tensor table_;
  std::vector<uint8_t> bytes_;
  std::vector<int32_t> ids_;
};

}  // namespace qwren
