// The GPU's formats. A layout belongs to the first that holds it. A format defines, for host and device:
//
//   Decoders                        a TypeList, which may nest
//   holds(layout)
//   geometry(layout)
//   pack(share)                     fills one lane's share of one tile
//
// and may replace these parts of BasicFormat:
//
//   channel_scale(source, layout, channel)
//   has_prescale(layout)            whether the scales' values decide between two decoders
//   least_prescale(source, layout, channel)     the layer takes the largest of these,
//   suits_prescale(source, layout, channel)     if that suits every channel
//
// A decoder defines kTraits and decodes(layout), and for nvcc:
//
//   Mma                             see mainloop/mma.cuh
//   Output                          see epilogue/epilogue.cuh
//   WarpTile(decode, warp, lane)    a warp's 16 channels, with
//     load(tile)                    from this shared-memory address, which stays valid until the last decode
//     decode(k_block)               the Mma's Operand; `k_block` is a constant once unrolled
//   GemvWeights<WarpTiles>          see mainloop/gemv_operands.cuh
//
// x is 0 past its last column, so weights there may be anything finite.
#pragma once

#include "nibblebench/gemm/formats/channel_scaled.hpp"
#include "nibblebench/gemm/formats/fp4.hpp"
#include "nibblebench/gemm/formats/grouped_integers.hpp"
#include "nibblebench/gemm/formats/int4.hpp"
#include "nibblebench/gemm/formats/int4_for_int8.hpp"
#include "nibblebench/gemm/formats/row_major.hpp"
#include "nibblebench/gemm/formats/two_of_four.hpp"

namespace nibblebench::gemm {

using Formats = TypeList<Int4, Fp4, RowMajor, ChannelScaled, Int4ForInt8, GroupedIntegers, TwoOfFour>;

template <class... Left, class... Right>
constexpr TypeList<Left..., Right...> operator+(TypeList<Left...> /*left*/, TypeList<Right...> /*right*/) {
  return {};
}

/// The decoders in a list of formats, lists or decoders, in order.
template <class... Items>
constexpr auto decoders_in(TypeList<Items...> /*list*/) {
  const auto of = []<class Item>(Item* /*tag*/) {
    if constexpr (requires { Item::kTraits; }) {
      return TypeList<Item>();
    } else if constexpr (requires { typename Item::Decoders; }) {
      return decoders_in(typename Item::Decoders());
    } else {
      return decoders_in(Item());
    }
  };
  return (TypeList<>() + ... + of(static_cast<Items*>(nullptr)));
}

/// A decoder is known at run time by its place here.
using AllDecoders = decltype(decoders_in(Formats()));

/// Calls visit<Type, index>() for the types in turn, until one call returns true. Returns whether one did.
template <class... Types, class Visit>
constexpr bool any_of(TypeList<Types...> /*list*/, const Visit& visit) {
  return [&]<int... Index>(std::integer_sequence<int, Index...>) {
    return (visit.template operator()<Types, Index>() || ...);
  }(std::make_integer_sequence<int, sizeof...(Types)>());
}

/// find<Decoder>() for the decoder at this place, if it is one of the shard's. Only those are instantiated.
template <int Shard, int Shards, class Find>
const void* in_shard(int decoder, const Find& find) {
  const void* kernel = nullptr;
  any_of(AllDecoders(), [&]<class Decoder, int Place>() {
    if constexpr (Place % Shards == Shard) {
      if (Place == decoder) kernel = find.template operator()<Decoder>();
    }
    return Place == decoder;
  });
  return kernel;
}

}  // namespace nibblebench::gemm
