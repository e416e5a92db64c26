// Passes the C API's structs to and from a caller that was built against an earlier header. Structs
// grow only at their end, and zero is the default of every new field.
#pragma once

#include "api/Status.h"

#include <cstring>

namespace tpo::runtime {

/// A struct's size in the first release that had it. These never change.
template <typename Struct>
constexpr size_t firstSizeOf = Struct::isMissingFromThisList;
template <>
inline constexpr size_t firstSizeOf<tpo_attention_info_t> = 32;
template <>
inline constexpr size_t firstSizeOf<tpo_batch_t> = 64;
template <>
inline constexpr size_t firstSizeOf<tpo_executable_info_t> = 16;
template <>
inline constexpr size_t firstSizeOf<tpo_gradients_t> = 32;
template <>
inline constexpr size_t firstSizeOf<tpo_group_info_t> = 40;
template <>
inline constexpr size_t firstSizeOf<tpo_group_options_t> = 88;
template <>
inline constexpr size_t firstSizeOf<tpo_part_info_t> = 80;
template <>
inline constexpr size_t firstSizeOf<tpo_plan_info_t> = 80;
template <>
inline constexpr size_t firstSizeOf<tpo_target_info_t> = 24;
template <>
inline constexpr size_t firstSizeOf<tpo_target_t> = 32;
template <>
inline constexpr size_t firstSizeOf<tpo_tensor_info_t> = 48;
template <>
inline constexpr size_t firstSizeOf<tpo_tensors_t> = 48;

template <typename Struct>
size_t callersSizeOf(const Struct *pointer, const char *name) {
  static_assert(firstSizeOf<Struct> <= sizeof(Struct));
  const size_t size = required(pointer, name).struct_size;
  if (size < firstSizeOf<Struct> || size > sizeof(Struct))
    throw Error(ErrorKind::InvalidArgument, "argument '", name, "' has struct_size ", size,
                "; set it to the struct's sizeof, which in this release is ", sizeof(Struct));
  return size;
}

/// The caller's struct, with zeros in the fields that it lacks.
template <typename Struct>
Struct readSized(const Struct *pointer, const char *name) {
  Struct value{};
  std::memcpy(&value, pointer, callersSizeOf(pointer, name));
  value.struct_size = sizeof(Struct);
  return value;
}

/// Fills in the fields that the caller's struct has, and leaves its `struct_size`.
template <typename Struct>
void writeSized(Struct *pointer, const char *name, Struct value) {
  value.struct_size = callersSizeOf(pointer, name);
  std::memcpy(pointer, &value, value.struct_size);
}

} // namespace tpo::runtime
