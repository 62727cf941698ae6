#include "nibblebench/benchmarks/sweep/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "nibblebench/benchmarks/cli/lines.hpp"
#include "nibblebench/benchmarks/cli/table.hpp"

namespace nibblebench::benchmarks {
namespace {

/// A spreadsheet would run text that starts like a formula, unless an apostrophe comes first.
std::string text_cell(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(text.begin(), '\'');
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + "\"";
}

std::string torch_name(DType dtype) {
  if (dtype == DType::f32) return "torch.float32";
  return dtype == DType::f16 ? "torch.float16" : "torch.bfloat16";
}

/// Empty without a time.
std::string time_in(const ReportLine& line, double units_per_second) {
  return line.result != nullptr ? significant(line.result->seconds * units_per_second) : "";
}

/// Empty without the counter.
std::string counter_of(const ReportLine& line, const std::string& name, int decimals) {
  if (line.result == nullptr || !line.result->counters.contains(name)) return "";
  return fmt::format("{:.{}f}", line.result->counters.at(name), decimals);
}

std::string sqnr_of(const ReportLine& line) {
  return counter_of(line, "sqnr_db", 0).empty() ? "" : sqnr_source_of(*line.result->row);
}

/// What a baseline and its contenders share.
std::string title_of(const ReportLine& line) {
  const SweepCase& sweep_case = *line.sweep_case;
  const linear::Problem& problem = sweep_case.problem;
  const std::string_view model = sweep_case.row.params.find("model");
  const std::string uncompiled = sweep_case.row.eager ? "eager" : "unfused";
  return fmt::format(
      "{}{}{}, M={} K={} N={}, {}, {}, {}", model, model.empty() ? "" : ", ", sweep_case.model_type, problem.m,
      problem.k, problem.n, name_of(problem.dtype), name_of(sweep_case.device),
      sweep_case.compile_mode.empty() ? uncompiled : fmt::format("compiled ({})", sweep_case.compile_mode));
}

std::string table_of(std::span<const ReportLine> lines, bool rows_shown) {
  Table table({"recipe", "sparsity", kTimeHeading, "speed-up", "sample SQNR (dB)", "status"});
  std::string source;
  for (const ReportLine& line : lines) {
    const linear::Recipe& recipe = line.sweep_case->problem.recipe;
    table.add({recipe.name, std::string(name_of(recipe.sparsity)),
               line.result != nullptr ? time_cell(line.result->seconds) : "-", ratio_cell(line.speed_up, 1),
               line.result != nullptr ? sqnr_cell(*line.result) : "-", line.status});
    if (source.empty()) source = sqnr_of(line);
  }
  if (rows_shown) table.drop({kTimeHeading, "speed-up"});
  return fmt::format("\n{}\n{}{}", title_of(lines.front()), table.text(),
                     source.empty() ? "" : fmt::format("  The sample SQNR is of {}.\n", source));
}

}  // namespace

std::string csv_of(std::span<const ReportLine> lines, const std::filesystem::path& output_dir) {
  std::string text =
      "name,quantization,sparsity,m,k,n,high_precision_dtype,use_torch_compile,torch_compile_mode,device,model_type,"
      "output_dir,model_inference_time_in_ms,time_us,speedup,sqnr_db,weight_bytes,status,reason,peak_bytes,sqnr_of\n";
  for (const ReportLine& line : lines) {
    const SweepCase& sweep_case = *line.sweep_case;
    const linear::Problem& problem = sweep_case.problem;
    const bool sparse = problem.recipe.sparsity != linear::Sparsity::none;
    const std::vector<std::string> cells = {text_cell(sweep_case.name),
                                            problem.recipe.name,
                                            std::string(sparse ? name_of(problem.recipe.sparsity) : ""),
                                            fmt::to_string(problem.m),
                                            fmt::to_string(problem.k),
                                            fmt::to_string(problem.n),
                                            torch_name(problem.dtype),
                                            sweep_case.compile_mode.empty() ? "False" : "True",
                                            sweep_case.compile_mode,
                                            std::string(name_of(sweep_case.device)),
                                            sweep_case.model_type,
                                            text_cell(output_dir),
                                            time_in(line, 1e3),
                                            time_in(line, 1e6),
                                            line.speed_up ? significant(*line.speed_up) : "",
                                            counter_of(line, "sqnr_db", 2),
                                            counter_of(line, "weight_bytes", 0),
                                            line.status,
                                            text_cell(line.reason),
                                            counter_of(line, kPeakBytesCounter, 0),
                                            text_cell(sqnr_of(line))};
    text += fmt::format("{}\n", fmt::join(cells, ","));
  }
  return text;
}

std::string tables_of(std::span<const ReportLine> lines, bool rows_shown) {
  std::string text;
  for (auto first = lines.begin(); first != lines.end();) {
    const auto end = std::find_if(first, lines.end(), [&](auto& line) { return title_of(line) != title_of(*first); });
    text += table_of({first, end}, rows_shown);
    first = end;
  }
  return text;
}

}  // namespace nibblebench::benchmarks
