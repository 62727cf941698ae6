#include "nibblebench/benchmarks/cli/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <functional>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "nibblebench/benchmarks/cli/help.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/core/paths.hpp"
#include "nibblebench/core/text.hpp"
#include "nibblebench/core/version.hpp"
#include "nibblebench/device/cpu/threads.hpp"
#include "nibblebench/git_commit.hpp"
#include "nibblebench/tuning/store.hpp"

namespace nibblebench::benchmarks {
namespace {

constexpr std::int64_t kLargestSize = std::numeric_limits<std::int32_t>::max();
constexpr double kLongestBudgetSeconds = 10;

/// Says what a flag's value should have been; add_option adds the flag and the value.
class BadValue : public InputError {
 public:
  using InputError::InputError;
};

/// The parts between separators, in lower case and without spaces around them. Empty parts are kept.
std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    const auto lower = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (lower == separator) {
      parts.emplace_back();
    } else {
      parts.back() += lower;
    }
  }
  for (std::string& part : parts) part.erase(part.find_last_not_of(' ') + 1).erase(0, part.find_first_not_of(' '));
  return parts;
}

std::int64_t parse_integer(std::string_view text, std::int64_t least, std::int64_t most, const std::string& advice) {
  std::int64_t value = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), value);
  if (status != std::errc() || end != text.end() || value < least || value > most) throw BadValue(advice);
  return value;
}

template <class Enum>
Enum parse_choice(const std::string& text, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) throw BadValue(fmt::format("the choices are {}", fmt::join(names, ", ")));
  return static_cast<Enum>(found - names.begin());
}

void read_device(const std::string& text, DeviceChoice& device) {
  const std::string advice = "the choices are auto, cpu, cuda and cuda:N";
  const std::vector<std::string> parts = split(text, ':');
  const std::string& kind = parts.front();
  if ((kind != "auto" && kind != "cpu" && kind != "cuda") || parts.size() > (kind == "cuda" ? 2 : 1))
    throw BadValue(advice);
  device.text = text;
  device.named = true;
  device.kind = kind == "auto" ? std::nullopt : std::optional(kind == "cpu" ? DeviceKind::cpu : DeviceKind::cuda);
  device.ordinal = parts.size() == 2 ? static_cast<int>(parse_integer(parts[1], 0, kLargestSize, advice)) : 0;
}

Shape parse_shape(const std::string& text) {
  const std::string advice =
      fmt::format("give MxKxN or MxK, as in 16x4096x4096, with sizes from 1 to {}", kLargestSize);
  std::vector<std::int64_t> sizes;
  for (const std::string& part : split(text, 'x')) sizes.push_back(parse_integer(part, 1, kLargestSize, advice));
  if (sizes.size() != 2 && sizes.size() != 3) throw BadValue(advice);
  return {sizes[0], sizes[1], sizes.size() == 3 ? std::optional(sizes[2]) : std::nullopt};
}

std::int64_t parse_tokens(const std::string& text) {
  return parse_integer(text, 1, kLargestSize, fmt::format("give counts from 1 to {}, as in 1,16", kLargestSize));
}

DType parse_activation_type(const std::string& text) {
  const std::optional<DType> dtype = parse_dtype(text);
  if (!dtype || !is_activation_type(*dtype)) throw BadValue("the choices are f16, bf16, f32");
  return *dtype;
}

std::int64_t parse_group(const std::string& text) {
  return parse_integer(text, -1, kLargestSize, "give sizes, as in 64,128, or -1 for one group per channel");
}

ZeroPoint parse_zeros(const std::string& text) { return parse_choice<ZeroPoint>(text, kZeroPointNames); }

Shard parse_shard(const std::string& text) {
  const std::string advice = "give I/N with I from 0 to N - 1, as in 0/4";
  const std::vector<std::string> parts = split(text, '/');
  if (parts.size() != 2) throw BadValue(advice);
  const std::int64_t count = parse_integer(parts[1], 1, kLargestSize, advice);
  return {parse_integer(parts[0], 0, count - 1, advice), count};
}

double parse_budget(std::string_view text) {
  double value = 0;
  const std::string_view unit(std::from_chars(text.begin(), text.end(), value).ptr, text.end());
  const double seconds = unit == "ms" ? value / 1000 : value;
  const bool valid = (unit == "ms" || unit == "s") && seconds > 0 && seconds <= kLongestBudgetSeconds;
  if (!valid) throw BadValue(fmt::format("give a time of up to {}s, as in 2ms or 0.1s", kLongestBudgetSeconds));
  return seconds;
}

double parse_density(std::string_view text) {
  double value = 0;
  const bool valid = std::from_chars(text.begin(), text.end(), value).ptr == text.end() && value > 0 && value <= 1;
  if (!valid) throw BadValue("give a share above 0 and at most 1, as in 0.25");
  return value;
}

using Reader = std::function<void(const std::string&)>;

/// Reads a comma-separated list into an axis.
template <class T>
Reader list_into(std::vector<T>& axis, T (*parse)(const std::string&)) {
  return [&axis, parse](const std::string& text) {
    for (const std::string& part : split(text, ',')) axis.push_back(parse(part));
  };
}

/// `read` sees every occurrence of the flag, in order.
void add_option(CLI::App& app, const std::string& flag, const std::string& value_name, const std::string& help,
                Reader read) {
  const auto read_all = [flag, read = std::move(read)](const CLI::results_t& values) {
    for (const std::string& value : values) {
      try {
        read(value);
      } catch (const BadValue& error) {
        throw InputError(fmt::format("{} cannot be '{}': {}", flag, printable(value), error.what()));
      }
    }
    return true;
  };
  app.add_option(flag, CLI::callback_t(read_all), help)->type_name(value_name)->take_all();
}

void add_device_flags(CLI::App& app, DeviceChoice& device) {
  add_option(app, "--device", "auto|cpu|cuda[:N]", "auto takes a GPU if one works, else the CPU",
             [&](const std::string& text) { read_device(text, device); });
  app.add_flag("--portable", device.portable, "The sm_80 kernels, even on Hopper");
  add_option(app, "--threads", "N", "CPU threads; by default those available", [&](const std::string& text) {
    device.threads = static_cast<int>(parse_integer(text, 1, kMostThreads, fmt::format("give 1 to {}", kMostThreads)));
  });
}

void add_selection_flags(CLI::App& app, Selection& selection, SelectedFiles& files) {
  add_option(app, "--model", "NAME|PATH",
             "A catalogue name, a config.json, a checkpoint folder or a cached Hugging Face name; repeatable",
             [&](const std::string& text) { files.models.push_back(user_path(text)); });
  app.add_flag("--describe", selection.describe, "Print how each --model was read, and run nothing");
  add_option(app, "--tp", "N", "The shapes that one of N tensor-parallel ranks sees", [&](const std::string& text) {
    selection.ranks = parse_integer(text, 1, kLargestSize, "give one number of ranks, as in 4");
  });
  add_option(app, "--config", "FILE.yml", "A sweep of recipes, in torchao's format", [&](const std::string& text) {
    if (files.config) throw BadValue("one run takes one file");
    files.config = user_path(text);
  });
  add_option(app, "--input", "FILE.safetensors", "Your own x, w, weight, residual, packed or routing",
             [&](const std::string& text) {
               if (files.input) throw BadValue("one run takes one file");
               files.input = user_path(text);
             });
  add_option(app, "--shape", "MxKxN", "A shape; repeatable. Families that need no N take MxK too",
             list_into(selection.shapes, parse_shape));
  add_option(app, "--tokens", "1,16", "Values of M, or of tokens", list_into(selection.tokens, parse_tokens));
  add_option(app, "--dtype", "f16,bf16,f32", "Activation types", list_into(selection.dtypes, parse_activation_type));
  add_option(app, "--group", "64,128", "Quantization groups; -1 is one per channel",
             list_into(selection.groups, parse_group));
  add_option(app, "--zeros", "shift,integer,symmetric", "The kinds of zero of generated 4-bit weights",
             list_into(selection.zeros, parse_zeros));
}

/// The family's parsers give their own advice.
template <class T, class Parse>
Reader names_into(std::vector<T>& axis, Parse parse) {
  return [&axis, parse](const std::string& text) {
    try {
      for (const std::string& part : split(text, ',')) axis.push_back(parse(part));
    } catch (const InputError& error) {
      throw BadValue(error.what());
    }
  };
}

void add_recipe_flags(CLI::App& app, Selection& selection) {
  add_option(app, "--recipe", "int8wo,fp6", "torchao's quantization recipes, each beside the baseline",
             names_into(selection.recipes, read_recipe));
  add_option(app, "--sparsity", "semi-sparse,block", "Each recipe also with these",
             names_into(selection.sparsities, linear::parse_sparsity));
  add_option(app, "--layer", "linear,ln_linear_gelu,mlp",
             "The layers that recipes run in: the product alone, between a norm and an activation, or a whole MLP",
             names_into(selection.layer_kinds, linear::parse_layer));
  add_option(app, "--block-density", "0.5", "The share of the tiles that block sparsity keeps",
             [&](const std::string& text) { selection.block_density = parse_density(text); });
  add_option(app, "--routing", "uniform,skewed", "How tokens choose their experts",
             names_into(selection.routings, moe::parse_routing));
}

void add_method_flags(CLI::App& app, Method& method) {
  add_option(app, "--cache", "cold|hot", "Rotate the operands, or leave them in the cache",
             [&](const std::string& text) { method.cache = parse_choice<Cache>(text, kCacheNames); });
  add_option(app, "--launch", "graph|eager|overlap", "Replay a graph, call from the host, or let launches overlap",
             [&](const std::string& text) { method.launch = parse_choice<Launch>(text, kLaunchNames); });
  add_option(app, "--load", "burst|sustained", "Time short bursts, or hold the load for two seconds first",
             [&](const std::string& text) { method.load = parse_choice<Load>(text, kLoadNames); });
}

void add_tuning_flags(CLI::App& app, TuningOptions& options) {
  app.add_flag("--tune", options.tune, "First find the fastest config for each problem that has none stored");
  app.add_flag_callback(
      "--retune", [&] { options.tune = options.retune = true; }, "As --tune, but replace stored choices too");
  add_option(app, "--tune-budget", "TIME", "Timed work for each candidate config, as in 2ms",
             [&](const std::string& text) { options.budget_seconds = parse_budget(text); });
  options.file = tuning::default_file();
  add_option(app, "--tuning-file", "PATH|none", "Where choices are kept; by default in the user's cache folder",
             [&](const std::string& text) {
               if (text.empty()) throw BadValue("give a path, or none");
               options.file_was_named = text != "none";
               options.file = options.file_was_named ? std::optional(user_path(text)) : std::nullopt;
             });
}

[[noreturn]] void reject_unknown(const CLI::App& app, const std::string& argument) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) flags.push_back(option->get_name());
  throw InputError(fmt::format("unknown {} '{}': the flags are {} and Google Benchmark's --benchmark_*",
                               argument.starts_with('-') ? "flag" : "argument", printable(argument),
                               fmt::join(flags, ", ")));
}

void require_whole_shapes(const Selection& selection) {
  for (const Shape& shape : selection.shapes) {
    if (shape.n || !(selection.wants_layers() || selection.wants_recipes())) continue;
    throw InputError(
        fmt::format("--shape cannot be '{}x{}' beside flags that select linear layers: give MxKxN", shape.m, shape.k));
  }
}

void warn_of_idle_recipe_flags(const Selection& selection, std::vector<std::string>& warnings) {
  if (selection.wants_recipes() && !selection.groups.empty()) {
    warnings.emplace_back("--group has no effect on recipes, whose names hold their groups");
  }
  if (selection.wants_recipes() && !selection.zeros.empty()) warnings.emplace_back("--zeros has no effect on recipes");
  const bool has_default_pairs = selection.recipes.empty() && selection.sparsities.empty();
  if (selection.block_density && !has_default_pairs &&
      std::ranges::count(selection.sparsities, linear::Sparsity::block) == 0) {
    warnings.emplace_back("--block-density has no effect without --sparsity=block");
  }
}

}  // namespace

Options parse_options(std::span<const std::string> arguments) {
  Options options;
  SelectedFiles files;
  CLI::App app("Checked timings of low-bit LLM kernels. With no selection flag and no filter, a quick suite runs.",
               "nibblebench");
  app.allow_extras();
  app.set_version_flag("--version", fmt::format("nibblebench {} ({})", library_version(), git_commit()));
  add_device_flags(app, options.device);
  add_selection_flags(app, options.selection, files);
  add_recipe_flags(app, options.selection);
  add_method_flags(app, options.method);
  add_tuning_flags(app, options.tuning);
  add_option(app, "--plugin", "FILE.py", "Also race this file's Triton or PyTorch variants; repeatable",
             [&](const std::string& text) { options.plugin_files.push_back(user_path(text)); });
  app.add_flag("--profile", options.profile, "Launch each row once, checked, for Nsight Compute or Nsight Systems");
  add_option(app, "--save-outputs", "DIR", "Write each row's inputs and checked outputs as safetensors",
             [&](const std::string& text) { options.saved_outputs = user_path(text); });
  add_option(app, "--output-dir", "DIR", "Where a sweep of recipes writes results.csv",
             [&](const std::string& text) { options.output_dir = user_path(text); });
  add_option(app, "--shard", "I/N", "The I-th (from 0) of N parts of the selected rows",
             [&](const std::string& text) { options.shard = parse_shard(text); });

  std::vector<std::string> own;
  std::vector<std::string> for_library;
  for (const std::string& argument : arguments) {
    if (gbench::is_library_flag(argument)) {
      for_library.push_back(argument);
    } else if (argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      throw InputError(fmt::format("'{}' has no value", argument));  // CLI11 would take the next flag for it
    } else {
      own.push_back(argument);
    }
  }
  try {
    app.parse(std::vector(own.rbegin(), own.rend()));
  } catch (const CLI::CallForHelp&) {
    return {.reply = fmt::format("{}\n{}\n\n{}", app.help(), gbench::flags_help(), choices_and_examples())};
  } catch (const CLI::CallForVersion& version) {
    return {.reply = version.what()};
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  if (!app.remaining().empty()) reject_unknown(app, app.remaining().front());
  options.library = gbench::parse_flags(std::move(for_library));
  options.warnings = read_files(options.selection, files);
  require_whole_shapes(options.selection);
  warn_of_idle_recipe_flags(options.selection, options.warnings);
  options.selection.quick = options.selection.empty() && options.library.filter.empty();
  options.selection.rows_shown = options.library.table;
  return options;
}

}  // namespace nibblebench::benchmarks
