#pragma once

#include <stdexcept>

namespace nibblebench {

/// The caller's flags, files or arguments are wrong. The message names the value and the cause.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device or one of its libraries reported a failure.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An allocation did not fit. The device is still usable.
class OutOfMemory : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

}  // namespace nibblebench
