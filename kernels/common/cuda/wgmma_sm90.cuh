// Hopper's warpgroup multiply, with A in registers and B in shared memory.
#pragma once

#include <cstdint>

#include "nibblebench/common/cuda/mma.cuh"

namespace nibblebench::sm90 {

constexpr int kWarpgroupSize = 128;

/// Describes a B operand whose rows are 128 bytes of K, swizzled as the copy engine writes them.
__device__ inline std::uint64_t describe_swizzled(std::uint32_t address) {
  constexpr std::uint64_t kSwizzle128 = 1ULL << 62;
  constexpr std::uint64_t kEightRowsApart = (1024ULL / 16) << 32;
  return kSwizzle128 | kEightRowsApart | (address & 0x3ffff) / 16;
}

/// Orders earlier register writes before the multiplies that follow.
__device__ inline void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` committed groups are running.
template <int Pending>
__device__ inline void await_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// A warpgroup lowers or raises the registers of each of its threads to this many.
template <int Registers>
__device__ inline void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ inline void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// Keeps the compiler from moving a register's reads and writes across the neighbouring fence or wait.
__device__ inline void pin(std::uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
__device__ inline void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }
__device__ inline void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }

template <class Element, int Count>
__device__ inline void pin(Element (&values)[Count]) {
#pragma unroll
  for (Element& value : values) pin(value);
}

// Inline PTX must spell out every accumulator register, hence the macros. With them, another type takes a few lines.
// clang-format off
#define NB_SUMS_8(kind, i) kind(sums[i][0]), kind(sums[i][1]), kind(sums[i][2]), kind(sums[i][3])
#define NB_SUMS_16(kind, i) NB_SUMS_8(kind, i), NB_SUMS_8(kind, (i) + 1)
#define NB_SUMS_32(kind, i) NB_SUMS_16(kind, i), NB_SUMS_16(kind, (i) + 2)
#define NB_SUMS_48(kind, i) NB_SUMS_32(kind, i), NB_SUMS_16(kind, (i) + 4)
#define NB_SUMS_64(kind, i) NB_SUMS_48(kind, i), NB_SUMS_16(kind, (i) + 6)
#define NB_SUMS_80(kind, i) NB_SUMS_64(kind, i), NB_SUMS_16(kind, (i) + 8)
#define NB_SUMS_96(kind, i) NB_SUMS_80(kind, i), NB_SUMS_16(kind, (i) + 10)
#define NB_SUMS_112(kind, i) NB_SUMS_96(kind, i), NB_SUMS_16(kind, (i) + 12)
#define NB_SUMS_128(kind, i) NB_SUMS_112(kind, i), NB_SUMS_16(kind, (i) + 14)
#define NB_SUMS_144(kind, i) NB_SUMS_128(kind, i), NB_SUMS_16(kind, (i) + 16)
#define NB_SUMS_160(kind, i) NB_SUMS_144(kind, i), NB_SUMS_16(kind, (i) + 18)
#define NB_SUMS_176(kind, i) NB_SUMS_160(kind, i), NB_SUMS_16(kind, (i) + 20)
#define NB_SUMS_192(kind, i) NB_SUMS_176(kind, i), NB_SUMS_16(kind, (i) + 22)
#define NB_SUMS_208(kind, i) NB_SUMS_192(kind, i), NB_SUMS_16(kind, (i) + 24)
#define NB_SUMS_224(kind, i) NB_SUMS_208(kind, i), NB_SUMS_16(kind, (i) + 26)
#define NB_SUMS_240(kind, i) NB_SUMS_224(kind, i), NB_SUMS_16(kind, (i) + 28)
#define NB_SUMS_256(kind, i) NB_SUMS_240(kind, i), NB_SUMS_16(kind, (i) + 30)
#define NB_NAMES_8 "%0,%1,%2,%3"
#define NB_NAMES_16 NB_NAMES_8 ",%4,%5,%6,%7"
#define NB_NAMES_32 NB_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NB_NAMES_48 NB_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NB_NAMES_64 NB_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NB_NAMES_80 NB_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NB_NAMES_96 NB_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NB_NAMES_112 NB_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NB_NAMES_128 NB_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NB_NAMES_144 NB_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NB_NAMES_160 NB_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NB_NAMES_176 NB_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NB_NAMES_192 NB_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NB_NAMES_208 NB_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NB_NAMES_224 NB_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NB_NAMES_240 NB_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NB_NAMES_256 NB_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

/// X(n, the A and B operands, the operand after them).
#define NB_FOR_EACH_WIDTH(X) \
  X(8, "{%4,%5,%6,%7},%8", "%9") \
  X(16, "{%8,%9,%10,%11},%12", "%13") \
  X(32, "{%16,%17,%18,%19},%20", "%21") \
  X(64, "{%32,%33,%34,%35},%36", "%37") \
  X(128, "{%64,%65,%66,%67},%68", "%69")

#define NB_WGMMA(n, types, operands)                                                                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32" types " {" NB_NAMES_##n "}," operands ",1,1,1,0;"   \
               : NB_SUMS_##n("+f", 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define NB_DEFINE_MULTIPLY(n, operands, unused)                                                                     \
  template <class T>                                                                                                \
  __device__ inline void multiply_async(float (&sums)[(n) / 8][4], const std::uint32_t (&a)[4], std::uint64_t b) {  \
    if constexpr (kIsHalf<T>) NB_WGMMA(n, ".f16.f16", operands); else NB_WGMMA(n, ".bf16.bf16", operands);          \
  }

/// sums [64, n] += a [64, 16] · b [16, n]. Each warp has 16 rows, laid out as for mma_16x8x16.
NB_FOR_EACH_WIDTH(NB_DEFINE_MULTIPLY)
NB_DEFINE_MULTIPLY(48, "{%24,%25,%26,%27},%28", )
NB_DEFINE_MULTIPLY(80, "{%40,%41,%42,%43},%44", )
NB_DEFINE_MULTIPLY(96, "{%48,%49,%50,%51},%52", )
NB_DEFINE_MULTIPLY(112, "{%56,%57,%58,%59},%60", )
NB_DEFINE_MULTIPLY(144, "{%72,%73,%74,%75},%76", )
NB_DEFINE_MULTIPLY(160, "{%80,%81,%82,%83},%84", )
NB_DEFINE_MULTIPLY(176, "{%88,%89,%90,%91},%92", )
NB_DEFINE_MULTIPLY(192, "{%96,%97,%98,%99},%100", )
NB_DEFINE_MULTIPLY(208, "{%104,%105,%106,%107},%108", )
NB_DEFINE_MULTIPLY(224, "{%112,%113,%114,%115},%116", )
NB_DEFINE_MULTIPLY(240, "{%120,%121,%122,%123},%124", )
NB_DEFINE_MULTIPLY(256, "{%128,%129,%130,%131},%132", )
// clang-format on

}  // namespace nibblebench::sm90
