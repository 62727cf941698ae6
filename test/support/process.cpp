#include "support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

namespace nibblebench::test {

Strings Finished::out_lines() const {
  Strings lines;
  std::istringstream text(out);
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

Process::Process(const TempFolder& folder, const Strings& command, const std::filesystem::path& terminal) {
  Strings words{"env", "-C", folder.path(), "XDG_CACHE_HOME=" + folder.path().string()};
  words.insert(words.end(), command.begin(), command.end());
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  const std::filesystem::path out = streams_ / "out";
  const std::filesystem::path err = terminal.empty() ? streams_ / "err" : terminal;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), O_WRONLY | O_CREAT | O_NOCTTY, 0600);
  const int failure = posix_spawnp(&id_, pointers.front(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw std::system_error(failure, std::generic_category(), command.front());
}

Process::~Process() {
  if (id_ == 0) return;
  send(SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Process::send(int signal) const {
  if (id_ != 0) kill(id_, signal);
}

Finished Process::wait() {
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), contents_of(streams_ / "out"),
          contents_of(streams_ / "err")};
}

std::filesystem::path own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

Strings nibblebench_command(const Strings& arguments) {
  Strings command = arguments;
  command.insert(command.begin(), own_path().replace_filename("nibblebench"));
  return command;
}

Finished run_nibblebench(const TempFolder& folder, const Strings& arguments) {
  return Process(folder, nibblebench_command(arguments)).wait();
}

std::string contents_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

}  // namespace nibblebench::test
