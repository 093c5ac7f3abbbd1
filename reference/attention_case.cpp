#include "reference/attention_case.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <ostream>

namespace quantkernels::reference {
namespace {

using Lengths = std::vector<std::int64_t>;

std::int64_t longest(const Lengths& lengths, std::int64_t even) {
  return lengths.empty() ? even : std::ranges::max(lengths);
}

/// In whole `unit`s for each sequence.
std::int64_t total(const Lengths& lengths, std::int64_t sequences, std::int64_t even,
                   std::int64_t unit = 1) {
  const auto units = [&](std::int64_t length) { return length / unit + (length % unit > 0); };
  if (lengths.empty()) return Dims{sequences, units(even)}.product();
  return std::transform_reduce(lengths.begin(), lengths.end(), std::int64_t{0}, std::plus(), units);
}

Operand operand_of(const AttentionCase& problem, DType type, const Dims& shape,
                   std::optional<Scaling> given) {
  using enum Scaling;
  const Tensor values(nullptr, type, shape);
  const Scaling scaling = given.value_or(none);
  const bool is_mixed = problem.value_type != DType::none && problem.value_type != problem.type;
  if (scaling == none || (is_mixed && size_of(type) != 1)) return values;
  const std::int64_t heads = scaling >= head ? 1 : 0;
  const std::int64_t tokens = scaling == block ? attention_scale_block : scaling == token ? 1 : 0;
  if (shape.size() == 4) {
    const Dims blocks{scaling >= batch_and_head ? 1 : 0, tokens, heads, 0};
    return {values, {nullptr, DType::fp32, scales_shape(shape, blocks)}, blocks};
  }
  const Dims blocks{tokens, heads, 0};
  Dims scales = scales_shape(shape, blocks);
  if (scaling == batch_and_head) scales[0] = problem.sequences();
  const bool has_offsets = tokens != 0 && problem.has_block_offsets;
  const bool is_gapless = scaling == token && problem.has_gapless_scales && !has_offsets;
  if (tokens != 0 && !is_gapless) scales[0] = shape[0] / tokens + problem.sequences();
  return {values,
          {nullptr, DType::fp32, scales},
          blocks,
          has_offsets ? Tensor(nullptr, DType::int32, {problem.sequences()}) : Tensor()};
}

Dims followed_by(Dims shape, std::int64_t heads, std::int64_t size) {
  shape.push_back(heads);
  shape.push_back(size);
  return shape;
}

/// Fills in the lists and bounds of the queries, and returns q's leading axes.
Dims lay_out_queries(const AttentionCase& problem, AttentionArgs& args) {
  const std::int64_t batches = problem.sequences();
  const std::int64_t most = longest(problem.query_lengths, problem.queries);
  if (problem.has_q_lengths()) args.q_lengths = {nullptr, problem.index_type, {batches}};
  if (problem.has_q_lengths() || problem.has_packed_queries()) {
    args.max_seqlen_q = problem.max_seqlen_q.value_or(most);
  }
  if (!problem.has_packed_queries()) {
    return {batches, std::max(most + problem.spare_queries, args.max_seqlen_q)};
  }
  args.cu_seqlens_q = {nullptr, problem.index_type, {batches + 1}};
  return {total(problem.query_lengths, batches, problem.queries) + batches * problem.spare_queries +
          2 * problem.spare_tokens};
}

Dims lay_out_keys(const AttentionCase& problem, AttentionArgs& args) {
  const std::int64_t batches = problem.sequences();
  const std::int64_t most = longest(problem.key_lengths, problem.keys);
  if (problem.has_kv_lengths()) args.kv_lengths = {nullptr, problem.index_type, {batches}};
  if (!problem.left_padding.empty()) args.left_padding = {nullptr, problem.index_type, {batches}};
  if (problem.has_kv_lengths() || problem.packs_keys) {
    args.max_seqlen_k = problem.max_seqlen_k.value_or(most);
  }
  if (problem.packs_keys) {
    args.cu_seqlens_k = {nullptr, problem.index_type, {batches + 1}};
    return {total(problem.key_lengths, batches, problem.keys) + batches * problem.spare_keys +
            2 * problem.spare_tokens};
  }
  const std::int64_t room = std::max(most + problem.spare_keys, args.max_seqlen_k);
  if (problem.page_size == 0) return {batches, room};
  args.page_table = {nullptr, problem.index_type, {batches, total({}, 1, room, problem.page_size)}};
  return {
      total(problem.key_lengths, batches, problem.keys, problem.page_size) + problem.spare_tokens,
      problem.page_size};
}

/// Leading axes along which it does not vary are left out.
Tensor bias_of(const AttentionCase& problem, const Dims& full) {
  if (problem.bias_axes.empty()) return {};
  constexpr std::string_view letters = "bhqk";
  Dims shape;
  for (int axis = 0; axis < full.size(); ++axis) {
    const bool varies = problem.bias_axes.find(letters[axis]) != std::string::npos;
    if (varies || shape.size() > 0) shape.push_back(varies ? full[axis] : 1);
  }
  return {nullptr, problem.bias_type, shape};
}

void describe_logits(const AttentionCase& problem, const Dims& bias_shape, AttentionArgs& args) {
  const std::int64_t batches = problem.sequences();
  args.causal = problem.mask != Mask::none;
  if (problem.mask == Mask::top_left || problem.is_top_left) {
    args.mask_alignment = MaskAlignment::top_left;
  }
  args.window = problem.window;
  args.chunk_size = problem.chunk_size;
  args.softmax_scale = problem.softmax_scale;
  args.softcap = problem.softcap;
  args.dropout = {.probability = static_cast<double>(problem.dropout_percent) / 100,
                  .seed = ~problem.seed,
                  .offset = problem.seed << 32U | 5U};
  args.bias = bias_of(problem, bias_shape);
  if (problem.alibi != Scaling::none) {
    const bool is_shared = problem.alibi == Scaling::head;
    args.alibi_slopes = {nullptr, DType::fp32,
                         is_shared ? Dims{problem.heads} : Dims{batches, problem.heads}};
  }
  if (problem.has_sinks) args.sinks = {nullptr, DType::fp32, {problem.heads}};
  if (problem.k_mean != Scaling::none) {
    const std::int64_t means = problem.k_mean == Scaling::head ? 1 : batches;
    args.k_mean = {nullptr, DType::fp32, {means, 1, problem.kv_heads, problem.head_size}};
  }
}

/// Writes a list of fields, leaving out those that are zero, empty or absent.
class FieldList {
 public:
  explicit FieldList(std::ostream& stream) : stream_(&stream) {}

  template <class Value>
  void add(const char* name, const Value& value) {
    if (value == Value{}) return;
    *stream_ << ", " << name;
    write(value);
  }

 private:
  template <class Value>
  void write(const Value& value) {
    *stream_ << " " << value;
  }
  template <class Value>
  void write(const std::optional<Value>& value) {
    if (value) write(*value);
  }
  void write(bool /*is_set*/) {}
  void write(DType type) { write(to_string(type)); }
  void write(Mask mask) { write(mask == Mask::top_left ? "top left" : "bottom right"); }
  void write(Scaling scaling) {
    constexpr std::array names{"none", "tensor", "head", "batch and head", "block", "token"};
    write(names.at(static_cast<std::size_t>(scaling)));
  }
  void write(Placement placement) {
    constexpr std::array names{"dense", "padded", "heads first", "unaligned", "tight"};
    write(names.at(static_cast<std::size_t>(placement)));
  }
  void write(const Lengths& lengths) {
    for (auto first = lengths.begin(); first != lengths.end();) {
      const auto end =
          std::find_if(first, lengths.end(), [&](auto next) { return next != *first; });
      write(*first);
      if (end - first > 1) *stream_ << "x" << end - first;
      first = end;
    }
  }

  std::ostream* stream_;
};

}  // namespace

std::int64_t AttentionCase::sequences() const {
  const std::int64_t listed = std::max(std::ssize(query_lengths), std::ssize(key_lengths));
  return listed != 0 ? listed : batches;
}

std::int64_t AttentionCase::queries_of(std::int64_t sequence) const {
  return query_lengths.empty() ? queries : query_lengths.at(sequence);
}

std::int64_t AttentionCase::keys_of(std::int64_t sequence) const {
  return key_lengths.empty() ? keys : key_lengths.at(sequence);
}

AttentionArgs describe(const AttentionCase& problem) {
  AttentionArgs args{.batch_invariant = problem.batch_invariant};
  const Dims queries = lay_out_queries(problem, args);
  const Dims keys = lay_out_keys(problem, args);
  const std::int64_t value_size = problem.value_size != 0 ? problem.value_size : problem.head_size;
  const DType value_type = problem.value_type != DType::none ? problem.value_type : problem.type;
  const DType key_type = size_of(problem.type) == 1 ? problem.type : value_type;
  args.q = operand_of(problem, problem.type, followed_by(queries, problem.heads, problem.head_size),
                      problem.q_scaling);
  args.k = operand_of(problem, key_type, followed_by(keys, problem.kv_heads, problem.head_size),
                      problem.k_scaling);
  args.v = problem.is_latent
               ? first_columns(args.k, value_size)
               : operand_of(problem, value_type, followed_by(keys, problem.kv_heads, value_size),
                            problem.v_scaling);
  args.out = operand_of(problem, problem.out_type, followed_by(queries, problem.heads, value_size),
                        problem.out_scaling);

  const std::int64_t query_room = queries[queries.size() - 1];
  const std::int64_t key_room =
      keys[keys.size() - 1] * (problem.page_size != 0 ? args.page_table.shape()[1] : 1);
  if (problem.has_lse) {
    args.lse = {nullptr, DType::fp32,
                queries.size() == 1 ? Dims{problem.heads, query_room}
                                    : Dims{problem.sequences(), problem.heads, query_room}};
  }
  describe_logits(
      problem,
      {problem.sequences(), problem.heads, args.max_seqlen_q != 0 ? args.max_seqlen_q : query_room,
       args.max_seqlen_k != 0 ? args.max_seqlen_k : key_room},
      args);
  return args;
}

std::ostream& operator<<(std::ostream& stream, const AttentionCase& problem) {
  stream << "batch " << problem.sequences();
  if (problem.query_lengths.empty()) stream << ", queries " << problem.queries;
  if (problem.key_lengths.empty()) stream << ", keys " << problem.keys;
  FieldList fields(stream);
  fields.add("query lengths", problem.query_lengths);
  fields.add("key lengths", problem.key_lengths);
  stream << ", heads " << problem.heads << "/" << problem.kv_heads;
  fields.add("head size", problem.head_size);
  fields.add("value size", problem.value_size);
  fields.add("latent", problem.is_latent);
  fields.add("packed queries", problem.packs_queries);
  fields.add("padded queries", problem.pads_queries);
  fields.add("packed keys", problem.packs_keys);
  fields.add("pages of", problem.page_size);
  fields.add("left padding", problem.left_padding);
  fields.add("spare queries", problem.spare_queries);
  fields.add("spare keys", problem.spare_keys);
  fields.add("spare tokens", problem.spare_tokens);
  fields.add("max_seqlen_q", problem.max_seqlen_q);
  fields.add("max_seqlen_k", problem.max_seqlen_k);
  fields.add("int64 indices", problem.index_type == DType::int64);
  fields.add("causal", problem.mask);
  if (problem.window) stream << ", window " << problem.window->left << " " << problem.window->right;
  fields.add("chunks of", problem.chunk_size);
  fields.add("top left", problem.is_top_left);
  fields.add("softmax_scale", problem.softmax_scale);
  fields.add("softcap", problem.softcap);
  fields.add("dropout percent", problem.dropout_percent);
  fields.add("bias along", problem.bias_axes);
  fields.add("bias in", problem.bias_axes.empty() ? DType::none : problem.bias_type);
  fields.add("-inf in the bias", problem.bias_hides);
  fields.add("ALiBi by", problem.alibi);
  fields.add("k_mean by", problem.k_mean);
  fields.add("sinks", problem.has_sinks);
  fields.add("batch_invariant", problem.batch_invariant);
  fields.add("q", problem.type);
  fields.add("v", problem.value_type);
  fields.add("out", problem.out_type);
  fields.add("out scales by", problem.out_scaling);
  fields.add("LSE", problem.has_lse);
  fields.add("placed", problem.placement);
  fields.add("q scales by", problem.q_scaling.value_or(Scaling::none));
  fields.add("k scales by", problem.k_scaling.value_or(Scaling::none));
  fields.add("v scales by", problem.v_scaling.value_or(Scaling::none));
  fields.add("block offsets", problem.has_block_offsets);
  fields.add("gapless scales", problem.has_gapless_scales);
  for (const auto& [name, from] : {std::pair{"q", problem.q}, {"k", problem.k}, {"v", problem.v}}) {
    if (from.mean == 0 && from.spread == 1) continue;
    stream << ", " << name << " of mean " << from.mean << " and spread " << from.spread;
  }
  fields.add("seed", problem.seed);
  return stream;
}

}  // namespace quantkernels::reference
