#include "tests/support/kernels.h"

namespace qwren::test {
namespace {

// Below, at and above every tile: 4, 6 and 8 rows, unpacking from 9 or 25 rows, 384 rows a task; 2, 4 and 64 outputs;
// vectors of 4, 8 and 16 inputs, blocks of 128 and unpacked runs of blocks.
struct Shape {
  size_t row_count, output_count, input_count;
};
const std::vector<Shape> shapes = {{1, 1, 1},     {1, 64, 128},   {2, 63, 127},   {3, 65, 129}, {4, 3, 15},
                                   {5, 4, 16},    {6, 5, 17},     {7, 130, 300},  {12, 17, 7},  {13, 2, 9},
                                   {24, 64, 512}, {25, 70, 513},  {26, 16, 511},  {383, 15, 8}, {384, 20, 130},
                                   {385, 66, 5},  {1, 200, 2049}, {31, 65, 2200}, {8, 33, 257}, {9, 64, 385}};

// A matrix as the kernels store it, and as plain numbers. For a quantised one those are the padded, transformed
// weights.
struct Matrix {
  GuardPageBuffer bytes;
  std::vector<double> values;
  Tensor tensor;
};

template <class Element, class Convert>
Matrix make_float_matrix(Format format, Shape shape, Convert convert, unsigned seed = 1) {
  std::vector<Element> stored;
  std::vector<double> values;
  for (const float value : generate_normal_values(shape.output_count * shape.input_count, seed)) {
    stored.push_back(convert(value));
    if constexpr (std::is_same_v<Element, float>) {
      values.push_back(value);
    } else {
      values.push_back(to_float(stored.back()));
    }
  }
  const GuardPageBuffer bytes(stored);
  return {bytes,
          values,
          {"w", format, static_cast<int>(shape.output_count), static_cast<int>(shape.input_count), bytes.data()}};
}

Matrix make_f32_matrix(Shape shape, unsigned seed = 1) {
  return make_float_matrix<float>(
      Format::f32, shape, [](float value) { return value; }, seed);
}

template <class Codec>
Matrix make_quantized_matrix(Format format, Shape shape, const Floats& smoothing_scales, bool is_extreme) {
  const auto row_count = static_cast<int>(shape.output_count);
  const auto column_count = static_cast<int>(shape.input_count);
  const PanelLayout<Codec> layout(row_count, column_count);
  std::mt19937 random(2);
  std::uniform_int_distribution<int> code_distribution(Codec::lowest_code, Codec::highest_code);
  std::vector<uint8_t> stored(layout.bytes());
  std::vector<double> values;
  for (int row = 0; row < row_count; ++row) {
    for (int block = 0; block < layout.blocks; ++block) {
      const BF16 scale = to_bf16(static_cast<float>(1 + random() % 100) / 1000);
      std::memcpy(&stored[layout.scales(row / panel_rows, block) + row % panel_rows * sizeof scale], &scale,
                  sizeof scale);
      for (int column = 0; column < block_size; ++column) {
        const int code = !is_extreme    ? code_distribution(random)
                         : row % 2 == 0 ? Codec::highest_code
                                        : Codec::lowest_code;
        Codec::put(&stored[layout.codes(row / panel_rows, block)], row % panel_rows, column, code);
        values.push_back(to_float(scale) * (code - double{Codec::zero}));
      }
    }
  }
  const GuardPageBuffer bytes(stored);
  return {bytes, values, {"w", format, row_count, column_count, bytes.data(), smoothing_scales.data()}};
}

Matrix make_matrix(Format format, Shape shape, const Floats& smoothing_scales, bool is_extreme = false) {
  if (is_quantized(format)) {
    return dispatch_format(format, [&](auto codec) {
      return make_quantized_matrix<decltype(codec)>(format, shape, smoothing_scales, is_extreme);
    });
  }
  switch (format) {
    case Format::f16: return make_float_matrix<F16>(format, shape, to_f16);
    case Format::bf16: return make_float_matrix<BF16>(format, shape, to_bf16);
    default: return make_f32_matrix(shape);
  }
}

// Checks the quantised input against the Hadamard matrix's definition, and returns it as numbers.
std::vector<double> check_quantized_input(const std::vector<ActivationBlock>& blocks, const Floats& x,
                                          const Floats& smoothing_scales, Shape shape) {
  std::vector<double> rounded;
  ErrorTracker errors;
  for (size_t row = 0; row < shape.row_count; ++row) {
    for (size_t start = 0; start < shape.input_count; start += block_size) {
      const ActivationBlock& block = blocks[start / block_size * shape.row_count + row];
      int largest_code = 0;
      for (size_t i = 0; i < block_size; ++i) {
        double exact = 0;
        for (size_t column = start; column < std::min(start + block_size, shape.input_count); ++column) {
          exact += (__builtin_parityl(i & column) != 0 ? -1.0 : 1.0) * x[row * shape.input_count + column] *
                   smoothing_scales[column];
        }
        errors.add(rounded.emplace_back(double{block.scale} * block.codes[i]), exact, 0.501 * block.scale);
        largest_code = std::max(largest_code, std::abs(block.codes[i]));
      }
      errors.add(largest_code, block.scale > 0 ? 127 : 0, 0.5);
    }
  }
  CHECK(errors.max_error_ratio <= 1);
  return rounded;
}

void check_product(const cpu::KernelSet& kernels, const Matrix& matrix, const Floats& x, const Floats& smoothing_scales,
                   Shape shape) {
  Harness harness(kernels);
  std::vector<double> in(x.begin(), x.end());
  const Value product = harness.graph.linear(harness.input(x, matrix.tensor.column_count), {matrix.tensor});
  const Floats y = harness.run(product, [&](const Node& node, Plan& /*plan*/) {
    if (node.name == "w.input")
      in = check_quantized_input(harness.read<ActivationBlock>(node.out), x, smoothing_scales, shape);
  });
  const size_t width = in.size() / shape.row_count;
  ErrorTracker errors;
  for (size_t i = 0; i < y.size(); ++i) {
    double sum = 0, magnitude = 0;
    for (size_t k = 0; k < width; ++k) {
      const double term = in[i / shape.output_count * width + k] * matrix.values[i % shape.output_count * width + k];
      sum += term;
      magnitude += std::fabs(term);
    }
    errors.add(y[i], sum, 4e-7 * magnitude);
  }
  CHECK(errors.max_error_ratio <= 1);
}

}  // namespace

TEST_CASE("Matrix products equal a double-precision version") {
  FOR_EACH_KERNEL_SET(kernels);
  const Format format =
      GENERATE(Format::f32, Format::f16, Format::bf16, Format::q8, Format::q6, Format::q5, Format::q4);
  for (const Shape shape : shapes) {
    CAPTURE(get_format_name(format), shape.row_count, shape.output_count, shape.input_count);
    const Floats smoothing_scales = generate_normal_values(shape.input_count, 3);
    check_product(kernels, make_matrix(format, shape, smoothing_scales),
                  generate_normal_values(shape.row_count * shape.input_count, 4), smoothing_scales, shape);
  }
}

TEST_CASE("Integer sums do not saturate when every operand is extreme") {
  FOR_EACH_KERNEL_SET(kernels);
  const Format format = GENERATE(Format::q8, Format::q6, Format::q5, Format::q4);
  const Shape shape{GENERATE(size_t{3}, size_t{7}, size_t{30}), 64, block_size};
  const Floats ones(shape.input_count, 1);
  // An impulse transforms to a constant. The last row is all zeros.
  Floats x(shape.row_count * shape.input_count);
  for (size_t row = 0; row + 1 < shape.row_count; ++row) x[row * shape.input_count] = row % 2 == 0 ? 1 : -1;
  check_product(kernels, make_matrix(format, shape, ones, true), x, ones, shape);
}

TEST_CASE("Sums of 16 bits are exact on both sides of the headroom's limit") {
  FOR_EACH_KERNEL_SET(kernels);
  const int sign = GENERATE(1, -1), first_column = GENERATE(0, 2), code_sum = GENERATE(2184, 2185);
  const Shape shape{GENERATE(size_t{1}, size_t{30}), 64, block_size};
  // The inputs whose transform has that sum in one pair of columns, since the Hadamard matrix is its own inverse.
  Floats codes(block_size);
  for (int i = 0, remaining = code_sum; remaining > 0; ++i, remaining -= Q8::highest_code)
    codes[i / 2 * step_cols + first_column + i % 2] = static_cast<float>(sign * std::min(remaining, Q8::highest_code));
  kernels.hadamard(codes.data());
  Floats x;
  for (size_t row = 0; row < shape.row_count; ++row) x.insert(x.end(), codes.begin(), codes.end());
  const Floats ones(shape.input_count, 1);
  check_product(kernels, make_matrix(Format::q4, shape, ones, true), x, ones, shape);
}

TEST_CASE("A matrix product is bit-identical for any thread count and batch size") {
  FOR_EACH_KERNEL_SET(kernels);
  const Format format = GENERATE(Format::bf16, Format::q8, Format::q6, Format::q5, Format::q4);
  const Shape shape{401, 70, 300};
  const Floats smoothing_scales = generate_normal_values(shape.input_count, 3);
  const Floats x = generate_normal_values(shape.row_count * shape.input_count, 4);
  const Matrix matrix = make_matrix(format, shape, smoothing_scales);
  const auto compute_last_row = [&](int row_count, int thread_count) {
    Harness harness(kernels, thread_count);
    const Floats tail(x.end() - ptrdiff_t{row_count} * matrix.tensor.column_count, x.end());
    const Floats y =
        harness.run(harness.graph.linear(harness.input(tail, matrix.tensor.column_count), {matrix.tensor}));
    return Floats(y.end() - matrix.tensor.row_count, y.end());
  };
  const Floats expected = compute_last_row(1, 1);
  for (const int row_count : {1, 2, 5, 24, 25, 401}) {
    for (const int thread_count : {1, 2, 5}) REQUIRE(compute_last_row(row_count, thread_count) == expected);
  }
}

TEST_CASE("Every row of a quantised product is bit-identical to its GEMV, for each tile size") {
  FOR_EACH_KERNEL_SET(kernels);
  const Format format = GENERATE(Format::q8, Format::q6, Format::q5, Format::q4);
  constexpr int max_row_count = 27, column_count = 300;
  const Floats smoothing_scales = generate_normal_values(column_count, 3);
  const Floats x = generate_normal_values(size_t{max_row_count} * column_count, 4);
  const Matrix matrix = make_matrix(format, {max_row_count, 64, column_count}, smoothing_scales);
  const auto compute_rows = [&](ptrdiff_t begin, ptrdiff_t end) {
    Harness harness(kernels, 1);
    const Floats rows(x.begin() + begin * column_count, x.begin() + end * column_count);
    return harness.run(harness.graph.linear(harness.input(rows, column_count), {matrix.tensor}));
  };
  Floats expected;
  for (int row_count = 1; row_count <= max_row_count; ++row_count) {
    CAPTURE(get_format_name(format), row_count);
    const Floats last_row = compute_rows(row_count - 1, row_count);
    expected.insert(expected.end(), last_row.begin(), last_row.end());
    REQUIRE(compute_rows(0, row_count) == expected);
  }
}

TEST_CASE("NaN and infinity propagate through quantisation") {
  FOR_EACH_KERNEL_SET(kernels);
  const Shape shape{1, 5, 200};
  const Floats smoothing_scales = generate_normal_values(shape.input_count, 3);
  Floats x = generate_normal_values(shape.input_count, 4);
  x[GENERATE(0, 77, 199)] = GENERATE(NAN, INFINITY);
  const Matrix matrix = make_matrix(Format::q4, shape, smoothing_scales);
  Harness harness(kernels);
  for (const float y : harness.run(harness.graph.linear(harness.input(x, 200), {matrix.tensor})))
    CHECK(!std::isfinite(y));
}

TEST_CASE("Bias, GELU, SwiGLU and the residual equal their definitions") {
  FOR_EACH_KERNEL_SET(kernels);
  const int output_count = GENERATE(1, 15, 16, 17, 67);
  const Shape shape{40, static_cast<size_t>(output_count), 1};
  Floats x = generate_normal_values(shape.row_count, 1, 3);
  x[0] = 4000;
  x[1] = -4000;
  const Matrix up = make_f32_matrix(shape, 2), gate = make_f32_matrix(shape, 3);
  const GuardPageBuffer up_bias(generate_normal_values(output_count, 4)),
      gate_bias(generate_normal_values(output_count, 5));
  const LinearLayer up_layer{up.tensor, up_bias.data<float>()}, gate_layer{gate.tensor, gate_bias.data<float>()};
  const Floats residual = generate_normal_values(shape.row_count * output_count, 6);

  Harness harness(kernels);
  Graph& graph = harness.graph;
  const Value in = harness.input(x);
  const Value plain = graph.output(graph.linear(in, {up.tensor}));
  const Value gates = graph.output(graph.linear(in, gate_layer));
  const Value gelu = graph.output(graph.linear(in, gate_layer, Activation::gelu));
  const Value swiglu = graph.output(graph.swiglu(in, gate_layer, up_layer));
  const Floats added = harness.run(graph.add_linear(harness.input(residual, output_count), in, up_layer));
  const Floats products = harness.read<float>(plain), gate_values = harness.read<float>(gates);
  const Floats gelus = harness.read<float>(gelu), swiglus = harness.read<float>(swiglu);
  ErrorTracker errors;
  for (size_t i = 0; i < added.size(); ++i) {
    const double u = double{products[i]} + up_layer.bias[i % output_count];
    const double g = gate_values[i];
    errors.add(added[i], u + residual[i], 2e-7 * (std::fabs(u) + std::fabs(residual[i])));
    errors.add(gelus[i], g / 2 * std::erfc(-g / std::sqrt(2.0)), 5e-7 * std::fabs(g));
    const double gated = u * g / (1 + std::exp(-g));
    errors.add(swiglus[i], gated, 6e-7 * std::fabs(gated) + 1e-30);
  }
  CHECK(errors.max_error_ratio <= 1);
}

}  // namespace qwren::test
