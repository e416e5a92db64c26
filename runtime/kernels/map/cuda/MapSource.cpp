#include "kernels/map/cuda/MapSource.h"

#include "device/cuda/Queue.h"
#include "support/Error.h"

#include <bit>

namespace tpo::kernels {
namespace {

/// It includes no header, so NVRTC needs no toolkit. Each op of a body is
/// the function of its name in `ops`.
constexpr const char *mapPrelude = R"(
namespace ops {
float neg(float a) { return -a; }
float abs(float a) { return fabsf(a); }
float floor(float a) { return floorf(a); }
float roundeven(float a) { return rintf(a); }
float sqrt(float a) { return sqrtf(a); }
float rsqrt(float a) { return rsqrtf(a); }
float exp(float a) { return expf(a); }
float expm1(float a) { return expm1f(a); }
float log(float a) { return logf(a); }
float log1p(float a) { return log1pf(a); }
float sigmoid(float a) { return __fdividef(1, 1 + __expf(-a)); }
float tanh(float a) { return tanhf(a); }
float erf(float a) { return erff(a); }
float sin(float a) { return sinf(a); }
float cos(float a) { return cosf(a); }
float add(float a, float b) { return a + b; }
float sub(float a, float b) { return a - b; }
float mul(float a, float b) { return a * b; }
float div(float a, float b) { return a / b; }
float pow(float a, float b) { return powf(a, b); }
float min(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
float max(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
float minnum(float a, float b) { return fminf(a, b); }
float maxnum(float a, float b) { return fmaxf(a, b); }
float lt(float a, float b) { return a < b; }
float le(float a, float b) { return a <= b; }
float eq(float a, float b) { return a == b; }
float select(float a, float b, float c) { return a != 0 ? b : c; }
}

enum Type { bf16, f16, f32 };
struct Operand { char *data; long long pitch; };

template <Type T, int Lanes>
struct Packet {
  static constexpr int elementBytes = T == f32 ? 4 : 2;
  static constexpr int bytes = elementBytes * Lanes;
  unsigned words[(bytes + 3) / 4];

  static char *at(const Operand &operand, int row, int column) {
    char *address = operand.data + (row * operand.pitch + column) * elementBytes;
    __builtin_assume(__isGlobal(address));
    return address;
  }

  void load(const Operand &operand, int row, int column) {
    const char *address = at(operand, row, column);
    if constexpr (bytes == 2)
      words[0] = *(const unsigned short *)address;
    else if constexpr (bytes == 4)
      words[0] = *(const unsigned *)address;
    else
#pragma unroll
      for (int word = 0; word < bytes / 4; word += 4) {
        const uint4 four = ((const uint4 *)address)[word / 4];
        words[word] = four.x, words[word + 1] = four.y;
        words[word + 2] = four.z, words[word + 3] = four.w;
      }
  }

  float operator[](int lane) const {
    if constexpr (T == f32) {
      return __uint_as_float(words[lane]);
    } else if constexpr (T == bf16) {
      return __uint_as_float(lane % 2 == 0 ? words[lane / 2] << 16 : words[lane / 2] & 0xFFFF0000);
    } else {
      float value;
      asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(words[lane / 2] >> lane % 2 * 16)));
      return value;
    }
  }

  void store(const Operand &operand, int row, int column, const float (&values)[Lanes]) {
#pragma unroll
    for (int word = 0; word < (bytes + 3) / 4; ++word)
      if constexpr (T == f32) {
        words[word] = __float_as_uint(values[word]);
      } else {
        const float low = values[2 * word], high = values[(2 * word + 1) % Lanes];
        if constexpr (T == bf16)
          asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words[word]) : "f"(high), "f"(low));
        else
          asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(words[word]) : "f"(high), "f"(low));
      }
    char *address = at(operand, row, column);
    if constexpr (bytes == 2)
      *(unsigned short *)address = words[0];
    else if constexpr (bytes == 4)
      *(unsigned *)address = words[0];
    else
#pragma unroll
      for (int word = 0; word < bytes / 4; word += 4)
        ((uint4 *)address)[word / 4] = {words[word], words[word + 1], words[word + 2], words[word + 3]};
  }
};

struct Call {
  const int *rowCount;
  int rows, packetsPerRow, rowsPerBlock;
  Operand operands[operandCount];
};

template <int Lanes>
__forceinline__ void mapPacket(const Call &call, int row, int column);

template <int Lanes>
__forceinline__ void mapRows(const Call &call) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  const int rows = call.rowCount ? max(0, min(call.rows, *call.rowCount)) : call.rows;
  const int firstRow = blockIdx.x * call.rowsPerBlock;
  const int packets = max(0, min(call.rowsPerBlock, rows - firstRow)) * call.packetsPerRow;
#pragma unroll 1
  for (int index = threadIdx.x; index < packets; index += threads)
    mapPacket<Lanes>(call, firstRow + index / call.packetsPerRow, index % call.packetsPerRow * Lanes);
}

// A fused GEMM leaves room for 64 registers a thread, and this bound allows no more. With
// __maxnreg__, ptxas would take all of them, at the cost of occupancy.
extern "C" __global__ void __launch_bounds__(1024) tpo_map_scalar(const __grid_constant__ Call call) {
  mapRows<1>(call);
}
extern "C" __global__ void __launch_bounds__(1024) tpo_map_wide(const __grid_constant__ Call call) {
  mapRows<wideLanes>(call);
}

template <int Lanes>
__forceinline__ void mapPacket(const Call &call, int row, int column) {
)";

void writeExpression(std::ostream &out, const scalar::Node &node) {
  if (node.op == scalar::Op::Input) {
    out << map.operands[node.input].name << "[lane]";
  } else if (node.op == scalar::Op::Constant) {
    out << "__uint_as_float(" << std::bit_cast<uint32_t>(node.constant) << "U)";
  } else {
    out << "ops::" << plan::toString(node.op);
    for (int position = 0; position < arityOf(node.op); ++position)
      out << (position == 0 ? "(t" : ", t") << node.arguments[position];
    out << ")";
  }
}

} // namespace

std::string generateMapSource(const Arguments &shapes, int threads) {
  const scalar::Program program = scalar::parse(shapes[map.body]);
  std::ostringstream out;
  out.imbue(std::locale::classic());
  std::string stores;
  int count = 0;
  // Every load comes before the first store, since an output may be an input.
  for (int index = 0; index < std::ssize(map.operands); ++index) {
    if (!shapes.has({index}))
      continue;
    const std::string &name = map.operands[index].name;
    const std::string type = concat("Packet<", toString(shapes.at({index}).element), ", Lanes>");
    const std::string place = "call.operands[" + std::to_string(count++) + "], row, column";
    if (map.operands[index].access == plan::Access::Write) {
      out << "  float " << name << "[Lanes];\n";
      stores += concat("  ", type, "().store(", place, ", ", name, ");\n");
    } else {
      out << "  " << type << " " << name << ";\n  " << name << ".load(" << place << ");\n";
    }
  }
  out << "#pragma unroll\n  for (int lane = 0; lane < Lanes; ++lane) {\n";
  for (size_t index = 0; index < program.nodes.size(); ++index) {
    out << "    const float t" << index << " = ";
    writeExpression(out, program.nodes[index]);
    out << ";\n";
  }
  for (size_t index = 0; index < program.results.size(); ++index)
    out << "    y" << index << "[lane] = t" << program.results[index] << ";\n";
  return concat("constexpr int threads = ", threads, ", wideLanes = ", cuda::wideLanes,
                ", operandCount = ", count, ";", mapPrelude, out.str(), "  }\n", stores, "}\n");
}

} // namespace tpo::kernels
